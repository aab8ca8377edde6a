import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxci.errors import UsageError
from jaxci.xla.edits import Edits
from jaxci.xla_source.pins import Mode, Pins
from support.xla import write

OLD, NEW, SUM = "a1" * 20, "b2" * 20, "c" * 64
WORKSPACE = Mode(bzlmod=False, workspace=True)
FORMS = {
    "plain": f'http_archive(name = "xla", sha256 = "{SUM}", urls = ["https://h/{OLD}.tar.gz"])',
    "git": f'C = "{OLD}"\ngit_repository(name = "xla", commit = C, remote = "https://h/xla.git")',
    "hash": f"xla_hash = '{OLD}'\nhttp_archive(name = 'xla', strip_prefix = 'xla-' + xla_hash)",
    "percent": f'def f():\n  c = "{OLD}"\n  maybe(http_archive, name = "xla", url = "h/%s" % c)',
    "short": f'C = "{OLD}"\nf(name = "xla", strip_prefix = "x-" + C[:7], urls = tf_mirror_urls(C))',
    "api": f'f(name = "xla", strip_prefix = "openxla-xla-{OLD[:7]}", url = "tarball/{OLD}")',
}


def pins_of(root, text, mode=WORKSPACE):
    (root / "WORKSPACE").write_bytes(text.encode())
    return Pins(root, mode).all()


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    "start", ["", "\ufeff", f'"""f(name = "xla", commit = "{"0" * 40}")"""\r\n']
)
def test_each_form_is_read_and_rewritten(tmp_path, text, start):
    (pin,) = pins_of(tmp_path, start + text)
    assert (pin.commit, pin.live) == (OLD, True)
    edits = Edits()
    edits.set_commit(pin, NEW, "d" * 64)
    expected = text.replace(OLD, NEW).replace(OLD[:7], NEW[:7]).replace(SUM, "d" * 64)
    assert edits.contents() == {tmp_path / "WORKSPACE": (start + expected).encode()}


@pytest.mark.parametrize(
    ("flags", "version", "live"),
    [
        ([], "6.5.0", "WORKSPACE"),
        ([], "7.7.1", "MODULE.bazel"),
        (["--noenable_bzlmod"], "7.7.1", "WORKSPACE"),
        (["--enable_bzlmod=false", "--enable_workspace"], "8.1.0", "WORKSPACE"),
        (["--noenable_bzlmod"], "9.0.0", "MODULE.bazel"),
    ],
)
def test_the_mode_decides_which_pin_is_live(tmp_path, flags, version, live):
    module = f'bazel_dep(name = "xla")\ngit_override(module_name = "xla", commit = "{NEW}")'
    pins = pins_of(
        write(tmp_path, {"MODULE.bazel": module}), FORMS["plain"], Mode.of(flags, version)
    )
    assert [(pin.entry == live, pin.live) for pin in pins] == [(True, True), (False, False)]


@pytest.mark.parametrize(
    ("body", "arguments", "commit"),
    [
        ("c = A\n  if len(given):\n    c = given", "", OLD),
        ("c = A\n  if len(given):\n    c = given", "B", NEW),
        ('if given == "":\n    c = A\n  else:\n    c = given', "given = B", NEW),
        ("if not given:\n    given = A\n  c = given", "", OLD),
        ("c = A\n  c = B", "", NEW),
        ("c = A\n  c = c[:0] + B", "", NEW),
        ("c = given\n  c += A", "", OLD),
        ("c = A\n  for c in given:\n    c = B", "", None),
        ("c = A\n  if unknown():\n    c = B", "", None),
        ("c = given", "A)\nrepo(B", None),
    ],
)
def test_a_macro_is_followed_with_the_arguments_of_its_call(tmp_path, body, arguments, commit):
    macro = f'def repo(given = ""):\n  {body}\n  f(name = "xla", commit = c)\n  c = ""'
    text = f'A = "{OLD}"\nB = "{NEW}"\n{macro}\nrepo({arguments})'
    if commit:
        assert [pin.commit for pin in pins_of(tmp_path, text)] == [commit]
    else:
        with pytest.raises(UsageError, match="cannot tell the value"):
            pins_of(tmp_path, text)


def test_a_revision_file_that_nothing_loads_is_a_dormant_pin(tmp_path):
    write(tmp_path, {"third_party/xla/revision.bzl": f'XLA_COMMIT = "{NEW}"\nXLA_SHA256 = "{SUM}"'})
    _, loose = pins_of(tmp_path, FORMS["git"])
    assert (loose.commit, loose.sha256, loose.live) == (NEW, SUM, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('f(name = "xla", branch = "main")', "names no commit"),
        (f'f(name = "xla", strip_prefix = "{OLD}", url = "{NEW}")', "names several commits"),
        ('A = B\nB = A\nf(name = "xla", commit = A)', "cannot tell the value"),
        (f'A = "{OLD}"\nA = "{NEW}"\nf(name = "xla", commit = A)', "cannot tell the value"),
        ('f(name = "xla", commit = "%s %s" % "a")', "cannot tell the value"),
        ("xla = " + "(" * 5000, "is not valid Starlark"),
    ],
    ids=["branch", "two", "cycle", "twice", "format", "nesting"],
)
def test_a_pin_that_cannot_be_read_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        pins_of(tmp_path, text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("patches = []", 'patches = ["//:n"]'),
        ('patches = ["//:a"]', 'patches = ["//:a", "//:n"]'),
        ('patches = [\n  "//:a"  # why\n]', 'patches = [\n  "//:a",  # why\n    "//:n",\n]'),
    ],
)
def test_a_patch_is_listed_in_the_style_of_the_list(tmp_path, before, after):
    call = f'f(name = "xla", commit = "{OLD}", {{}})'
    edits = Edits()
    edits.list_patches(pins_of(tmp_path, call.format(before))[0], ["//:n"])
    assert edits.contents()[tmp_path / "WORKSPACE"].decode() == call.format(after)


@given(
    st.sampled_from(list(FORMS.values())),
    st.integers(0, 120),
    st.text("\"'()[]\\\n\0 #=,x", max_size=3),
)
def test_damaged_starlark_is_read_or_refused(tmp_path_factory, text, at, noise):
    with contextlib.suppress(UsageError):
        pins = pins_of(tmp_path_factory.mktemp("damaged"), text[:at] + noise + text[at + 1 :])
        assert all(len(pin.commit) == 40 for pin in pins)


GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", "  # é, ]\n  "])


@st.composite
def patch_lists(draw):
    """The names in a list, and any way of writing it."""
    names = list("abc"[: draw(st.integers(0, 3))])
    forms = st.sampled_from(['"//:{}"', "'//:{}'", '("//:{}")', '"//:" + "{}"'])
    items = ",".join(draw(GAPS) + draw(forms).format(name) + draw(GAPS) for name in names)
    comma = "," * (bool(names) and draw(st.booleans()))
    brackets = draw(st.sampled_from(["[]", "()"])) if comma or len(names) != 1 else "[]"
    return names, f"{brackets[0]}{items}{comma}{draw(GAPS)}{brackets[1]}"


def patches_after(root, edits):
    text = edits.contents().get(root / "WORKSPACE") or (root / "WORKSPACE").read_bytes()
    (root / "after").mkdir(exist_ok=True)
    (pin,) = pins_of(root / "after", text.decode())
    assert pin.patch_list  # Bazel takes no lone string there.
    return [path.name for path, _ in pin.patches]


@given(patch_lists(), st.sets(st.sampled_from("abc")))
def test_a_list_in_any_layout_gains_and_loses_just_the_patches_named(tmp_path_factory, case, gone):
    (names, written), root = case, tmp_path_factory.mktemp("list")
    (pin,) = pins_of(root, f'f(name = "xla", patches = {written}, commit = "{OLD}")')
    adding, dropping = Edits(), Edits()
    adding.list_patches(pin, ["//:n"])
    for path, place in pin.patches:
        if path.name in gone:
            dropping.remove(place)
    assert patches_after(root, adding) == [*names, "n"]
    assert patches_after(root, dropping) == [name for name in names if name not in gone]


@given(GAPS, st.sampled_from(["", ","]), GAPS, st.sampled_from(['"{}"', '("{}")']))
def test_a_call_in_any_layout_gains_a_list(tmp_path_factory, before, comma, after, form):
    root, edits = tmp_path_factory.mktemp("call"), Edits()
    call = f'f(name = "xla", commit = {form.format(OLD)}{before}{comma}{after})'
    edits.list_patches(pins_of(root, call)[0], ["//:n"])
    assert patches_after(root, edits) == ["n"]


def test_a_lone_patch_goes_with_its_keyword(tmp_path):
    call, edits = f'f(name = "xla", {{}}commit = "{OLD}")', Edits()
    edits.remove(pins_of(tmp_path, call.format('patch_file = "//:a", '))[0].patches[0][1])
    assert edits.contents()[tmp_path / "WORKSPACE"].decode() == call.format("")


@pytest.mark.parametrize(
    ("extension", "used", "forms"),
    [
        ("@jaxci//:extensions.bzl", '"googletest", "xla"', ["jaxci_repositories"]),
        ("@jaxci//:extensions.bzl", '"googletest"', []),
        ("@other//:extensions.bzl", '"xla"', []),
    ],
)
def test_xla_from_jaxcis_module_extension_is_the_locked_headers(tmp_path, extension, used, forms):
    text = f'tools = use_extension(\n    "{extension}",\n    "jaxci",\n)\nuse_repo(tools, {used})\n'
    write(tmp_path, {"MODULE.bazel": text})
    pins = Pins(tmp_path, Mode(bzlmod=True, workspace=False)).all()
    assert [pin.form for pin in pins if pin.live] == forms


def test_jaxci_repositories_pins_the_locked_headers_without_naming_xla(tmp_path):
    assert [pin.form for pin in pins_of(tmp_path, "jaxci_repositories()")] == ["jaxci_repositories"]
