"""The time from an edit to its diagnostics, through `tgc lsp`: `python -m benchmarks.editor`. Needs no GPU."""

import asyncio
import os
import re
import statistics
import sys
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

ROOT = Path(__file__).parents[1]
LINES = 200
BODY = re.compile(r"^(?!use |pub use )\S.*\{\n|^\{\n", re.MULTILINE)
EDITS = 100
PAUSE = 0.1
"""Seconds between keys."""


def program() -> str:
    """Copies of the matrix product, each under a name of its own."""
    kernel = (ROOT / "examples" / "matmul.tg").read_text() + "\n"
    copies = -(-LINES // kernel.count("\n"))
    return "".join(kernel.replace("fn matmul", f"fn matmul{number}") for number in range(copies))


async def measure(path: Path, text: str) -> list[float]:
    """Milliseconds for the opening, then for each edit. Edits go round the functions, and every other one is wrong."""
    client = LanguageClient("benchmark", "1")
    published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def receive(params: types.PublishDiagnosticsParams) -> None:
        published.put_nowait(params)

    await client.start_io(sys.executable, "-m", "tgc", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    client.initialized(types.InitializedParams())
    start = time.perf_counter()
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(path.as_uri(), "tg", 0, text)))
    await published.get()
    times = [1000 * (time.perf_counter() - start)]
    bodies = [match.end() for match in BODY.finditer(text)]
    for version in range(1, EDITS + 1):
        broken = version % 2 == 1
        at = bodies[(version - 1) // 10 % len(bodies)]
        line = f"    let typed = {'missing' if broken else ''}{version};\n"
        change = types.TextDocumentContentChangeWholeDocument(text[:at] + line + text[at:])
        await asyncio.sleep(PAUSE)
        document = types.VersionedTextDocumentIdentifier(version, path.as_uri())
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        answer = await published.get()
        times.append(1000 * (time.perf_counter() - start))
        if answer.version != version or bool(answer.diagnostics) != broken:
            raise RuntimeError(f"unexpected diagnostics: {answer}")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return times


def main() -> None:
    """Measures the named files that have a body to edit, or else a generated one and the library's longest."""
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    texts = {path: text for path in paths if BODY.search(text := path.read_text())}
    if not paths:
        longest = max((ROOT / "ops").glob("*.tg"), key=lambda path: path.read_text().count("\n"))
        texts = {ROOT / "matmuls.tg": program(), longest: longest.read_text()}
    print("| File | Lines | Opening, ms | Median edit, ms | 95th percentile, ms |\n|---|---|---|---|---|")
    for path, text in texts.items():
        opening, *times = asyncio.run(measure(path, text))
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        name, lines = os.path.relpath(path, ROOT), len(text.splitlines())
        print(f"| {name} | {lines} | {opening:.0f} | {median:.0f} | {slow:.0f} |")


if __name__ == "__main__":
    main()
