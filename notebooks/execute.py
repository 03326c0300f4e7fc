"""Executes the notebooks, and fails on an error or a warning. The stored files are not changed."""

import argparse
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def warnings_in(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    errors = (output.text for output in outputs if output.get("name") == "stderr")
    return [text for text in errors if "Warning:" in text]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--out", type=Path, help="a folder for the executed copies")
    arguments = parser.parse_args()
    warned = []
    for path in arguments.paths or sorted(Path(__file__).parent.glob("*.ipynb")):
        start = time.perf_counter()
        notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute()
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
        warned += [f"{path.name}: {text}" for text in warnings_in(notebook)]
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, arguments.out / path.name)
    sys.exit("\n".join(warned) or None)


if __name__ == "__main__":
    main()
