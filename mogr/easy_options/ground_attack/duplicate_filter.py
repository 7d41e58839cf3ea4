"""The filter that drops candidates which repeat the right answer or each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogr.data.item import IMAGE_MARKER
from mogr.data.wording import is_about_other_options, normalize, numeric_tokens, overlaps
from mogr.easy_options.ground_attack.candidates import NO_OPTION, REPEATS_ANSWER, REPEATS_CANDIDATE, Candidates
from mogr.easy_options.heuristics import wrong_options
from mogr.models.embedder import Embedder


@dataclass(frozen=True)
class DuplicateFilter:
    """Admits a text as a candidate only if it differs from the answer and from the earlier candidates."""

    encoder: Embedder
    paraphrase: float
    """The cosine similarity from which two texts count as saying the same."""

    def add(self, candidates: Sequence[Candidates], proposed: Sequence[Sequence[str]]) -> list[list[str]]:
        """Add the proposed texts that pass the filter, in order, and return those that were added to each item.

        Args:
            candidates: Each item's candidates so far. They are changed in place.
            proposed: The new texts for each of those items.
        """
        known = [text for each in candidates for text in (each.item.answer, *each.texts)]
        self.encoder.texts(list({*known, *(text for texts in proposed for text in texts)}))
        return [self._add(each, texts) for each, texts in zip(candidates, proposed, strict=True)]

    def _add(self, candidates: Candidates, proposed: Sequence[str]) -> list[str]:
        item, start = candidates.item, 1 + len(candidates.texts)
        new = [
            text for text in dict.fromkeys(proposed) if text not in candidates.dropped and text not in candidates.texts
        ]
        texts = [item.answer, *candidates.texts, *new]
        vectors, original = self.encoder.texts(texts), wrong_options(item)
        close: dict[int, list[int]] = defaultdict(list)
        for later, earlier in np.argwhere(np.tril(vectors @ vectors.T >= self.paraphrase, -1)).tolist():
            close[later].append(earlier)
        kept, normalized = set(range(start)), {normalize(text) for text in texts[:start]}
        for index, text in enumerate(new, start):
            # The benchmark's own wrong options are known to differ from its answer, however alike they read.
            alike = [] if text in original else [other for other in close[index] if other in kept]
            alike = [other for other in alike if numeric_tokens(texts[other]) == numeric_tokens(text)]
            is_no_option = not normalize(text) or is_about_other_options(text) or len(text) > 200 + 3 * len(item.answer)
            if is_no_option or (text not in original and IMAGE_MARKER.search(text)):
                candidates.dropped[text] = NO_OPTION
            elif (
                normalize(text) == normalize(item.answer)
                or 0 in alike
                or (text not in original and overlaps(text, item.answer))
            ):
                candidates.dropped[text] = REPEATS_ANSWER
            elif normalize(text) in normalized or alike:
                candidates.dropped[text] = REPEATS_CANDIDATE
            else:
                kept.add(index)
                normalized.add(normalize(text))
        candidates.texts = [texts[index] for index in sorted(kept)[1:]]
        return candidates.texts[start - 1 :]
