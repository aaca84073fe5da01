"""What a run shows while it goes."""

from pathlib import Path

import fedlab


def test_a_small_score_keeps_its_digits_in_the_lines_of_progress(no_drawing, capsys):
    rows = [f"{n},{n % 7},{n * 1e-7 + 3e-8 * (n % 3)}" for n in range(60)]
    Path("doses.csv").write_text("\n".join(["age,ward,dose", *rows]))
    keys = (
        "data=file",
        "data.path=doses.csv",
        "data.label=dose",
        "data.keep=[age]",
        "clients=2",
        "rounds=1",
    )
    rmse = fedlab.run(*keys).metrics["rmse"]
    assert 0 < rmse < 5e-5
    assert f"round 1/1  rmse {rmse:.3g}" in capsys.readouterr().err
