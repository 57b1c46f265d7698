"""train on files as pandas and others write them."""

import pytest


def train(lab, name, content, *flags, status=0):
    (lab.dir / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    run = lab.psrun("--server_num=1", "--worker_num=1", "train", "--train", name, *flags)
    return run.expect(status).out + run.err


def predictions(lab, content, *flags):
    (lab.dir / "new.csv").write_text(content)
    words = ["--init_model=model", "--epochs=0", "--test=new.csv", "--predictions=scores", *flags]
    lab.psrun("train", *words).expect(0)
    return [float(line) for line in (lab.dir / "scores").read_text().split()]


@pytest.mark.parametrize(
    "content",
    ["a,b\nx,p\n,\n\ny,q\n", "a\tb\r\nx\tp\r\n\t\r\ny\tq\r\n", "a,b,y\nx,p,-1\n,,\ny,q,1"],
)
def test_a_row_without_values_gets_its_line_of_predictions(lab, content):
    train(lab, "old.csv", "a,b,y\n" + "x,p,0\ny,q,1\n" * 500 + ",,\n", "--model_dir=model")
    low, unknown, high = predictions(lab, content)
    assert low < unknown < high


def test_labels_may_be_two_words(lab):
    rows = "job,income\n" + "clerk,<=50K\nboss,>50K\n" * 500
    assert "name one with --positive" in train(lab, "a.csv", rows, "--label=income", status=1)
    train(lab, "a.csv", rows, "--label=income", "--positive=>50K", "--model_dir=model")
    clerk, boss = predictions(lab, "job,id\nclerk,1\nboss,2\n")
    assert clerk < 0.5 < boss
    said = train(lab, "a.csv", rows, "--label=income", "--positive=rich", status=1)
    assert "neither '<=50k' nor '>50k' is 'rich'" in said


@pytest.mark.parametrize(
    ("rows", "doubted"),
    [
        ("-1.8;92.893;no\n1;93.994;yes\n", False),
        ("1;92.893;no\n0.125;93.994;yes\n", False),
        ("7;1.382;no\n12;950;yes\n", True),
    ],
)
def test_three_decimals_are_doubted_only_if_no_other_point_is_decimal(lab, rows, doubted):
    assert ("misread" in train(lab, "bank.csv", "rate;index;y\n" + rows * 20)) == doubted


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"PAR1\x15\x04\x15\x20\x00\x00" + bytes(range(128, 200)) + b"PAR1", "Parquet"),
        ("1 | price:.23 sqft:.25\n-1 | price:.18\n", "Vowpal Wabbit"),
        ("-1 2.0 'house|size sqft:.15 |age 1976\n", "Vowpal Wabbit"),
        ("|user age:31 berlin\n", "Vowpal Wabbit"),
    ],
)
def test_a_foreign_format_is_named_with_a_way_to_convert_it(lab, content, name):
    said = train(lab, "part-0", content, status=1)
    assert name in said and "convert it" in said
