"""The docs: their examples run, their links resolve, and they name all that is public."""

import argparse
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import tokenizers
import torch
import transformers
from markdown_it import MarkdownIt
from test_autoencoders import MODELS as AUTOENCODERS
from test_comfyui import written as write_as_comfyui

import lowmm

ROOT = Path(__file__).parents[2]
PROGRAM = next(path for folder in lowmm.__path__ for path in Path(folder).glob("bin/lowmm"))
PAGES = {
    path: MarkdownIt("commonmark").enable("table").parse(path.read_text())
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
FIGURES = re.findall(r"^([a-z]+) +(.+)", (ROOT / "scripts/figures.txt").read_text(), re.M)


def blocks(page, language):
    return [token for token in PAGES[page] if token.type == "fence" and token.info == language]


def inline(page, *kinds):
    return [child for token in PAGES[page] for child in token.children or () if child.type in kinds]


def anchors(page):
    tokens = PAGES[page]
    headings = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands():
    """The words of each shell command, with `lowmm` for its other names."""
    for page in PAGES:
        for block in blocks(page, "sh"):
            text = re.sub(
                r"^(scripts/run|ncu .*build/lowmm) ", "lowmm ", block.content.replace("\\\n", ""), flags=re.M
            )
            yield from filter(None, (shlex.split(line, comments=True) for line in text.splitlines()))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with the files that the examples name. The libraries prefer a folder to the Hub."""
    folder = tmp_path_factory.mktemp("docs")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "The": 3}, "?"))
    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "path/to/model"):
        tiny.language_model("llama", torch.bfloat16).save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / name)
    AUTOENCODERS["wan 2.2"]().save_pretrained(folder / "Wan-AI/Wan2.2-TI2V-5B-Diffusers/vae")
    video = tiny.video_transformer()
    video.save_config(folder / "Wan-AI/Wan2.1-T2V-14B-Diffusers/transformer")
    write_as_comfyui(folder / "wan2.1_t2v_14B_fp8_scaled.safetensors", video.state_dict(), "scaled_fp8")
    for name in ("old.json", "new.json"):
        shutil.copy(ROOT / "tests/bench/data/schema1_gemm.json", folder / name)
    (folder / "shapes.csv").write_text(blocks(ROOT / "docs/benchmark.md", "csv")[0].content)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_in_order(page, stand_ins, monkeypatch, request):
    monkeypatch.chdir(stand_ins)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    names = {}
    for block in blocks(page, "python"):
        exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)


def test_cpp_examples_compile_and_run(tmp_path):
    """Together they are one program."""
    if not (compiler := shutil.which("c++")):
        pytest.skip("there is no C++ compiler")
    source = "".join(block.content for page in PAGES for block in blocks(page, "cpp"))
    library = PROGRAM.parents[1] / "lib"
    build = [compiler, "-std=c++20", "-Wall", "-Werror", f"-I{ROOT}/include", "-xc++", "-", f"-L{library}"]
    build += ["-llowmm", f"-Wl,-rpath,{library}", "-o", tmp_path / "example"]
    subprocess.run(build, input=source, text=True, check=True)
    assert subprocess.check_output(tmp_path / "example", text=True) == "512\n"


def test_the_program_takes_each_command(stand_ins):
    found = [words[1:] for words in commands() if words[0] == "lowmm" and words[1:]]
    assert len(found) > 20
    for words in found:
        dry_run = ["--dry-run"] if words[0] in ("bench", "advise") else []
        run = subprocess.run([PROGRAM, *words, *dry_run], cwd=stand_ins, capture_output=True, text=True)
        assert run.returncode == 0, f"lowmm {shlex.join(words)}: {run.stderr}"


def test_python_programs_take_each_command(monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, arguments=None):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    lines = [shlex.split(command.replace("$root", str(ROOT))) for _, command in FIGURES]
    for _, target, *arguments in (words for words in [*commands(), *lines] if words[0] == "python"):
        run = runpy.run_module if target == "-m" else runpy.run_path
        target = arguments.pop(0) if target == "-m" else target
        monkeypatch.setattr(sys, "argv", [target, *arguments])
        with pytest.raises(Parsed):
            run(target, run_name="__main__")


def test_each_script_and_each_figures_command_exists():
    text = "".join(page.read_text() for page in PAGES)
    assert [
        name for name in re.findall(r"scripts/[\w-]+(?:\.txt)?", text) if not (ROOT / name).exists()
    ] == []
    assert set(re.findall(r"`scripts/measure ([a-z]+)`", text)) == {name for name, _ in FIGURES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in inline(page, "link_open", "image"):
        address = link.attrs.get("href") or link.attrs["src"]
        if not address.startswith("https://"):
            file, _, anchor = address.partition("#")
            target = (page.parent / file).resolve() if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), address


def python_names():
    modules = (lowmm, lowmm.nn, lowmm.training, lowmm.checkpoints)
    return {name for module in modules for name in module.__all__}


def cpp_names():
    """What the headers declare directly in the namespace, which is what starts a line, and each parse()."""
    text = "".join(path.read_text() for path in ROOT.glob("include/lowmm/*.hpp"))
    text = re.sub(r"^namespace planning \{.*?\}|^struct CUstream_st;", "", text, flags=re.M | re.S)
    names = re.findall(r"^(?:struct|class|enum class|using) (\w+)", text, re.M)
    names += re.findall(r"^(?!template|using)[a-zA-Z][\w:<> ]* (\w+)(?:\(| =)", text, re.M)
    return {*names, *(f"{name}::parse" for name in re.findall(r"static (\w+) parse\(", text))}


@pytest.mark.parametrize(
    ("names", "language", "pages", "samples"),
    [
        (python_names, "python", ("python", "transformers", "train", "video", "install"), {"gemm", "revert"}),
        (cpp_names, "cpp", ("cpp",), {"DType", "Format::parse", "View", "gemm", "formats", "kMaxExperts"}),
    ],
    ids=["python", "cpp"],
)
def test_each_public_name_is_documented(names, language, pages, samples):
    pages = [ROOT / f"docs/{name}.md" for name in pages]
    code = " ".join(
        part.content for page in pages for part in inline(page, "code_inline") + blocks(page, language)
    )
    assert samples < names()
    assert {name for name in names() if not re.search(rf"\b{name}\b", code)} == set()
