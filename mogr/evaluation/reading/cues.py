"""The words that tell an answer from a mention, a doubt or a retraction. Each constant is a regular expression.

English is covered most fully. In a language that is not listed, a letter is read where it stands alone or after a
label, and any other reply is unclear.
"""

# ruff: noqa: RUF001


def _any(words: str, unspaced: str = "") -> str:
    """Matches one of `words` as a whole word, or one of `unspaced`, for scripts that do not set words apart."""
    whole = rf"(?<![^\W\u2e80-\ud7ff])(?:{words})(?![^\W\u2e80-\ud7ff])"
    return f"(?:{whole}|{unspaced})" if unspaced else whole


ANSWER = _any(
    r"answer|ans|(?:my|final) (?:choice|pick|guess)|(?:correct|right|best|closest|nearest) (?:option|choice|match|one)"
    r"|antwort|lösung|réponse|respuesta|resposta|risposta|antwoord|svar(?:et)?|odpowiedź|odpověď|cevap|yanıt"
    r"|jawaban(?:nya)?|đáp án|câu trả lời|ответ|відповідь|απάντηση|الإجابة|الجواب|پاسخ|התשובה",
    "答案|正确选项|正確選項|答え|回答|正解|解答|정답|답|उत्तर|คำตอบ",
)
CHOOSE = _any(
    r"(?:i|we)(?:'d|'ll|'m| would| will| am| must| have to)? (?:choose|chose|pick|select|say|think|believe|guess|mean"
    r"|meant|vote for|opt for|go(?:ing)? (?:with|for))|ich wähle|je choisis|elijo|escolho|scelgo|выбираю",
    "选择|選擇|选|選",
)
OPTION = _any(r"option|choice|letter|opción|opção|opzione|alternativa|lettre|letra|вариант", "选项|選項|選択肢")
IS = _any(
    r"is|are|was|be|it's|that's|ist|lautet|est|es|é|è|är|er|jest|je|to|adalah|là|это|είναι|هي|هو|היא",
    "是|为|為|は|은|는|คือ|है",
)
FILLER = _any(
    r"would|will|should|must|has|seems|appears|looks|like|most|likely|probably|clearly|definitely|indeed|actually|still"
    r"|therefore|thus|then|here|now|approximately|about|that|it|the|an?|this|question|correct|la|el|die|richtige"
    r"|correcte|correcta|correta|corretta|finale?|yang|benar|đúng|الصحيحة",
    "应该|應該|应|應|就|了",
)
RIGHT = _any(
    r"correct|right|best|answer|my (?:choice|pick)|richtig|correcte|correct[ao]|corret+[ao]|верный|правильный",
    "正确|正確|正解|正しい|정답",
)
FINAL = _any(r"final(?:ly|e)?|endgültige|окончательный|итоговый", "最终|最終|최종")

NOT = _any(
    r"not|no|never|neither|nor|cannot|\w+n't|wrong|incorrect|false|unlikely|(?:least|less) likely"
    r"|mistaken|misleading|tempting|rules? out"
    r"|ruled out|eliminated?|excluded?|except|rather than|instead of|distractors?|nicht|keine?|falsch|falsche|pas"
    r"|fausse|faux|mauvaise|não|non(?!-)|incorrect[ae]|errada|sbagliata|niet|inte|nie|не|нет|неверн\w+|değil|bukan"
    r"|không|ليست?",
    "不|错|錯|排除|并非|並非|ではな|ではあり|じゃな|間違|誤|아니|아닙|아닌|오답|नहीं|ไม่",
)
OR = _any(r"or|oder|ou|o|oppure|of(?= \W)|или|або|veya|atau|hoặc|أو", "或者?|还是|還是|または|か(?!ら)|또는|이나|या")
AND = _any(r"and|und|et|y|e|en|и", "和|与|與|と|와|과")
MAYBE = _any(
    r"might|may|could|maybe|perhaps|possibl[ey]|plausible|either|equally|also|vielleicht|könnte|peut-être|pourrait"
    r"|quizás?|podría|talvez|forse|возможно",
    "可能|也许|也許|かもしれ",
)
IF = _any(
    r"if(?! (?:i|we) (?:had|have|must|were)| forced)|unless|whether|assuming|suppose|otherwise|depending|wenn|falls|si"
    r"|если",
    "如果|假如|若|もし|만약",
)
WOULD = _any(r"would|wäre|serait|sería|seria|sarebbe")
DISBELIEF = _any(
    r"(?:not|\w+n't|cannot) (?:think|believe|say|mean|sure|certain|conclude|confirm)|doubt|at first|initially"
    r"|originally|(?:previous|earlier|initial|original|first) answer"
    r"|thought(?<!second thought)|tempted|first (?:instinct|guess|impression)"
)
GIVES_UP = _any(
    r"(?:cannot|can't|unable to|impossible to) (?:be )?(?:tell|say|answer|determine|decide|choose|know|see)d?"
    r"|answer is (?:unclear|unknown)|(?:don't|do not) know|none of the (?:options|choices)",
    "无法确定|無法確定|无法判断|無法判斷",
)

BUT = _any(
    r"but|however|yet|aber|jedoch|doch|mais|cependant|pero|sin embargo|mas|porém|ma|maar|но|однако",
    "但|然而|不过|不過|しかし|ですが|하지만|그러나",
)
SO = _any(
    r"so|therefore|thus|hence|daher|deshalb|donc|así que|por lo tanto|portanto|quindi|поэтому|значит",
    "所以|因此|故|したがって|よって|따라서",
)
BECAUSE = _any(
    r"because|since|as|given|based|which|although|though|while|whereas|weil|da|denn|car|parce|porque|perché|потому",
    "因为|因為",
)
RETRACTS = _any(
    r"wait|hold on|oops|actually|no(?=[,.!]| wait| -)|correction|scratch that|or rather|i mean|sorry(?=, \W)"
    r"|on (?:a )?(?:second|closer) (?:look|thought|inspection)s?|on reflection|looking again|i was wrong|my mistake"
    r"|i made a mistake|i take (?:that|it) back|i (?:retract|withdraw)|let me (?:reconsider|correct|rethink)"
    r"|moment|warte|nein|korrektur|attendez|en fait|espera|en realidad|na verdade|anzi|нет|стоп|подождите",
    "等等|等一下|不对|不對|更正|いや|訂正|잠깐",
)
REJECTS = _any(
    r"(?:(?:this|that|it|which)(?:'s| is| was| would be) (?:wrong|incorrect|false|a mistake|not (?:right|correct|it))"
    r"|(?:this|that|it|which) (?:(?:doesn't|does not) (?:fit|match|work)|can(?:not|'t) be(?: right)?)"
    r"(?! (?!the (?:image|picture|photo))\w)"
    r"|^(?:wrong|incorrect)(?! \w))"
)

CAPTION = _any(
    r"captions?|text|description|passage|hint|sentence|user|someone|some|people|many|others|one(?= (?:might|could|may))"
    r"|you|bildunterschrift|beschriftung|beschreibung|légende|texte|leyenda|pie de foto|descripción|texto|legenda"
    r"|didascalia|подпис\w+|текст\w*",
    "标题|標題|字幕|说明|說明|描述|文字|图注|キャプション|説明|캡션|설명",
)
"""These words name a source other than the model itself, such as the caption or the user."""
IMAGE = _any(r"(?:based on|according to|going by|judging by|from) the (?:image|picture|photo|video)")
REPORTS = _any(
    r"(?:suggest|claim|say|state|indicate|point|hint|think|expect|believe|assume|argue|lead|make|give|want|favou?r|support|mention)"
    r"(?:s|d|ed|ing)?|impl(?:y|ies|ied)|said|sagt|behauptet|legt|suggère|dit|indique|sugiere|dice|indica|sugere|diz"
    r"|suggerisce|говорит|утверждает",
    "暗示|表明|说|說|称|稱|示唆|'s",
)
