import pytest

from jaxci.redaction import redacted, scrubbed


@pytest.mark.parametrize(
    "argument",
    [
        "--test_env=TOKENIZERS_PARALLELISM=false",
        "JAX_DEBUG_KEY_REUSE=yes",
        "JAX_LEGACY_PRNG_KEY=error",
        "--process_headers_in_dependencies=1",
        "--credential_helper=host=/bin/helper",
        "--credential_helper_cache_duration=1m",
        "--max-tokens=512",
        "--define=key=value",
    ],
)
def test_what_only_looks_like_a_secret_stays(argument):
    assert redacted(argument) == argument


def test_a_secret_is_scrubbed_wherever_a_program_repeats_it():
    arguments = ["test", "--remote_header=x=hunter2", "--jobs=12"]
    assert scrubbed("bad header 'hunter2' with 12", arguments) == "bad header 'REDACTED' with 12"


@pytest.mark.parametrize("arguments", [["--zzz=hunter2"], ["--zzz", "hunter2"]])
def test_the_value_of_a_refused_flag_is_not_repeated(arguments):
    text = scrubbed(f"error: unrecognized arguments: {' '.join(arguments)}\nmore", arguments)
    assert "hunter2" not in text
    assert "--zzz" in text
