"""The parts of a release that need no build of their own, on this build."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VERBSHARE_BUILD_DIR", SOURCE / "build")).resolve()
HARDENED = ["-O2", "-fPIE", "-pie", "-fstack-protector-strong", "-Wl,-z,relro,-z,now,-z,max-page-size=65536", "-s",
            "-D_FORTIFY_SOURCE=2", "-fstack-clash-protection", "-frecord-gcc-switches",
            "-fcf-protection" if os.uname().machine == "x86_64" else "-mbranch-protection=standard"]
PROGRAM = """#include <stdio.h>
#ifdef FILE_NAME
const char* file_name = FILE_NAME;
#endif
int main(int count, char** words) { char text[9]; sprintf(text, "%s%d", *words, count); puts(text); }
"""


def is_debian_12() -> bool:
    version = Path("/etc/debian_version")
    return version.exists() and version.read_text().startswith("12.")


pytestmark = pytest.mark.skipif(bool(os.environ.get("VERBSHARE_SANITIZE")) or not is_debian_12(),
                                reason="a release is a plain build on Debian 12")


def script(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([SOURCE / name, *arguments], capture_output=True, text=True, check=False)


def output_of(name: str, *arguments: str | Path) -> str:
    result = script(name, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Path]:
    """The archive, and its files."""
    folder = tmp_path_factory.mktemp("image")
    output_of("deploy/make-image", "--build", BUILD, "--keep", folder / "roots", "--label", 'a=b="c"', folder / "image.tar")
    return folder / "image.tar", next((folder / "roots").iterdir())


def test_the_images_programs_are_hardened(image: tuple[Path, Path]) -> None:
    output_of("scripts/release-check", image[1] / "usr/local")


@pytest.mark.parametrize(("flags", "complaint"), [
    ([], None),
    (["-no-pie"], "not position independent"),
    (["-Wl,-z,lazy"], "binds lazily"),
    (["-Wl,-z,norelro"], "no RELRO"),
    (["-Wl,-z,execstack"], "executable stack"),
    (["-Wl,-rpath,$ORIGIN/../lib:"], "search path"),
    (["-fno-stack-protector"], "no stack protector"),
    (["-U_FORTIFY_SOURCE"], "no fortified call"),
    (["-fno-stack-clash-protection"], "without -fstack-clash-protection"),
    (["-fno-record-gcc-switches"], "without -O2"),
    (['-DFILE_NAME="/the/checkout/file.c"'], "path of the build"),
])
def test_the_check_finds_each_lack(tmp_path: Path, flags: list[str], complaint: str | None) -> None:
    (tmp_path / "bin").mkdir()
    subprocess.run(["gcc", *HARDENED, *flags, "-o", tmp_path / "bin/program", "-xc", "-"],
                   input=PROGRAM, text=True, check=True)
    result = script("scripts/release-check", "--release", "--not", "/the/checkout", tmp_path)
    assert result.returncode == (1 if complaint else 0), result.stderr
    assert (complaint or "") in result.stderr


def test_the_check_refuses_an_empty_prefix(tmp_path: Path) -> None:
    assert script("scripts/release-check", tmp_path).returncode == 1


def test_the_list_has_exactly_what_is_linked_in(tmp_path: Path) -> None:
    if "clang" in json.loads((BUILD / "compile_commands.json").read_text())[0]["command"].split()[0]:
        pytest.skip("the list is of Debian's GCC")
    output_of("scripts/release-check-linked-in", BUILD)
    lines = (SOURCE / "deploy/linked-in.txt").read_text().splitlines(keepends=True)
    (tmp_path / "list").write_text("".join(line for line in lines if not line.startswith(("libre2", "libcli11"))))
    result = script("scripts/release-check-linked-in", BUILD, tmp_path / "list")
    assert result.returncode == 1
    # One is only an archive, and the other only headers.
    assert "> libre2-dev" in result.stderr and "> libcli11-dev" in result.stderr


def test_the_image_has_the_standard_labels(image: tuple[Path, Path]) -> None:
    with tarfile.open(image[0]) as archive:
        config = json.load(archive.extractfile(json.load(archive.extractfile("manifest.json"))[0]["Config"]))
    labels = config["config"]["Labels"]
    assert labels.pop("a") == 'b="c"'
    assert labels["org.opencontainers.image.version"] == output_of("scripts/version").split()[1]
    assert {key.removeprefix("org.opencontainers.image.") for key, value in labels.items() if value} == {
        "created", "description", "licenses", "title", "version"}


def test_the_sbom_and_the_notices_name_every_library(image: tuple[Path, Path]) -> None:
    archive, root = image
    sbom = json.loads(output_of("scripts/release-sbom", root, archive))
    packages = {each["SPDXID"]: each for each in sbom["packages"]}
    related: dict[str, set[str]] = {}
    for each in sbom["relationships"]:
        assert each["spdxElementId"] in (*packages, sbom["SPDXID"])
        related.setdefault(each["relationshipType"], set()).add(packages[each["relatedSpdxElement"]]["name"])
    assert related["DESCRIBES"] == {archive.name}
    assert related["STATIC_LINK"] >= {"libgrpc++-dev", "libgrpc-dev", "libprotobuf-dev", "nlohmann-json3-dev"}
    assert related["CONTAINS"] >= {"libc6", "libibverbs1", "libcurl4"}

    notices = output_of("scripts/release-notices", root)
    libraries = {each["name"]: each["versionInfo"] for each in packages.values() if each["name"] != archive.name}
    assert set(libraries) == {record.name for record in (root / "var/lib/dpkg/status.d").iterdir()}
    for name, version in libraries.items():
        assert f"\n{name} {version}\n" in notices
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices


@pytest.mark.parametrize(("arguments", "complaint"), [
    (["--image", "registry.example.com/verbshare:1"], "with no tag"),
    (["--image", "a/b|c"], "is not a repository"),
    (["--source-url", "example.com"], "is not a URL"),
    (["--arch", "riscv64"], "usage:"),
    (["--image"], "usage:"),
    ([], "new or empty"),
])
def test_bad_arguments_are_refused_before_any_work(tmp_path: Path, arguments: list[str], complaint: str) -> None:
    (tmp_path / "kept").touch()
    result = script("scripts/release", "--out", tmp_path, *arguments)
    assert result.returncode != 0 and complaint in result.stderr
    assert os.listdir(tmp_path) == ["kept"]
