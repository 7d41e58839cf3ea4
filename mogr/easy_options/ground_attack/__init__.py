"""GroundAttack, which replaces a question's wrong options by ones that fit the image as well as the answer does.

Its stages run in this order:

1. `captioner.py` has a VLM describe each image or video.
2. `distractor.py` has an LLM write candidates for new wrong options. Without an LLM, `mining.py` takes them from
   similar questions and `variants.py` makes more, or `stage_files.py` reads them from a file.
3. `duplicate_filter.py` drops the candidates that repeat the answer or each other.
4. `judge.py` has a VLM look at the image, and drop those of the selector's choices that may be right answers too.
   `judge_model.py` runs that VLM, `reliability.py` measures it, and `preference.py` asks it without the question.
5. `selectors.py` or `balanced_selector.py` chooses among the safe candidates.
6. `repair.py` puts the chosen options into the items.

`candidate_generator.py` runs stages 1 to 3.
"""
