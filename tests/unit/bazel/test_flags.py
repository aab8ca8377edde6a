import pytest

from jaxci.bazel.flags import shown, take_flag


def test_the_last_value_of_a_flag_wins_in_either_spelling():
    flags = ["--run_under=a", "--run_under_x=1", "--run_under", "b c", "-k"]
    assert take_flag(flags, "run_under") == ("b c", ["--run_under_x=1", "-k"])


@pytest.mark.parametrize(
    "flags",
    [
        ["--remote_header=x-api=hunter2"],
        ["--bes_header", "x-api=hunter2"],
        ["--remote_heder=x-api=hunter2"],
        ["--remote_haeder", "x-api=hunter2"],
        ["--anything=Authorization=Bearer hunter2"],
        ["--anything", "x-api-key: hunter2"],
        ["--acess_tokn=hunter2"],
        ["--password", "hunter2"],
        ["--test_env=HF_TOKEN=hunter2"],
        ["--test_env", "my_password=hunter2"],
        ["--remote_cache=https://me:hunter2@cache.invalid"],
    ],
)
def test_credentials_are_not_shown(flags):
    text = " ".join(shown(flags))
    assert "hunter2" not in text
    assert "REDACTED" in text


def test_arguments_stay_text_in_a_shell():
    assert shown(["--test_arg=$(id) x", "//a:b"]) == ["'--test_arg=$(id) x'", "//a:b"]
