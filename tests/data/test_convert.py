import mogr


def test_convert_opens_with_what_it_kept_and_left_out(write, tmp_path, capsys):
    rows = [{"question": "?", "choices": ["x", "y"], "answer": answer} for answer in ("A", "B", "B", None)]
    mogr.convert(data=write("quiz.jsonl", rows), out=tmp_path / "out")
    finding, *rest = capsys.readouterr().out.strip().splitlines()
    assert finding.startswith("mogr converted 3 items, read as table. It left out 1 of the rows")
    assert ["answer", "A", "1"] in map(str.split, rest) and ["B", "2"] in map(str.split, rest)
