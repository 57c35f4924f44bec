"""`tgc lsp`, as an editor meets it: one server process, over standard input and output."""

import asyncio
import json
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
import pytest_asyncio
from lsprotocol import types
from pytest_lsp import client_capabilities, make_test_lsp_client

pytestmark = pytest.mark.asyncio(loop_scope="module")

MATMUL = (Path(__file__).parents[2] / "examples" / "matmul.tg").read_text()
TRANSPOSED = MATMUL.replace("b[k, n]", "b[n, k]")
LIBRARY = "/// Twice `x`.\npub fn double(x: f32) -> f32 {\n    x + x\n}\n"
USER = "use library::double;\n\npub fn quadruple(x: f32) -> f32 {\n    double(double(x))\n}\n"
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(999, 0))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    client = make_test_lsp_client()
    await client.start_io(sys.executable, "-m", "tgc", "lsp")
    await client.initialize_session(types.InitializeParams(client_capabilities("visual-studio-code")))
    yield client
    await client.shutdown_session()
    await client.stop()


class Buffer:
    """A document in the editor. Its positions count UTF-16 code units."""

    def __init__(self, client, uri, text):
        self.client, self.uri, self.text, self.version = client, uri, text, 1
        self.id = types.TextDocumentIdentifier(uri)
        client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "tg", 1, text)))

    def type(self, text):
        self.text, self.version = text, self.version + 1
        self.client.diagnostics.pop(self.uri, None)
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def wait_for(self, *codes):
        """The diagnostics, once they have these codes."""
        async with asyncio.timeout(20):
            while (found := self.client.diagnostics.get(self.uri)) is None or tuple(d.code for d in found) != codes:
                await asyncio.sleep(0.005)
        return found

    def at(self, marked):
        """The position of the `|` in a piece of the text."""
        *lines, last = self.text[: self.text.index(marked.replace("|", "")) + marked.index("|")].split("\n")
        return types.Position(len(lines), len(last.encode("utf-16-le")) // 2)

    def offset(self, position):
        lines = self.text.split("\n")
        before = lines[position.line].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
        return sum(len(line) + 1 for line in lines[: position.line]) + len(before)

    def edited(self, edits):
        text = self.text
        for edit in sorted(edits, key=lambda edit: edit.range.start)[::-1]:
            text = text[: self.offset(edit.range.start)] + edit.new_text + text[self.offset(edit.range.end) :]
        return text

    async def hover(self, marked):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, self.at(marked)))
        return found and found.contents.value

    async def definition(self, marked):
        return await self.client.text_document_definition_async(types.DefinitionParams(self.id, self.at(marked)))

    async def completions(self, marked):
        found = await self.client.text_document_completion_async(types.CompletionParams(self.id, self.at(marked)))
        return {item.label: item for item in found}

    async def actions(self, range, only=None):
        params = types.CodeActionParams(self.id, range, types.CodeActionContext([], only))
        return await self.client.text_document_code_action_async(params)

    async def formatted(self):
        params = types.DocumentFormattingParams(self.id, types.FormattingOptions(4, insert_spaces=True))
        return self.edited(await self.client.text_document_formatting_async(params))


@pytest_asyncio.fixture(loop_scope="module")
async def edit(client, tmp_path):
    buffers = []

    def open_buffer(text, name="kernel.tg"):
        buffers.append(Buffer(client, name if ":" in name else (tmp_path / "a földer" / name).as_uri(), text))
        return buffers[-1]

    (tmp_path / "a földer").mkdir()
    yield open_buffer
    for buffer in buffers:
        buffer.close()


async def test_diagnostics_come_and_go(edit):
    buffer = edit(MATMUL)
    await buffer.wait_for()
    buffer.type(TRANSPOSED)
    (error,) = await buffer.wait_for("axis-mismatch")
    assert error.range == types.Range(buffer.at("b[|n, k]"), buffer.at("b[n|, k]"))
    assert "help: " in error.message
    assert buffer.at("[|K, N]") in [related.location.range.start for related in error.related_information]
    buffer.close()
    await buffer.wait_for()


async def test_a_half_written_file(edit):
    buffer = edit(TRANSPOSED.replace("acc as T", "acc.") + "\nfn later(x: \n")
    await buffer.wait_for("axis-mismatch", "syntax", "syntax")
    assert "Tile<[m, n], f32>" in await buffer.hover("|acc +=")
    assert "sum" in await buffer.completions("= acc.|")


async def test_every_prefix_of_a_file_gets_answers(edit):
    buffer = edit("")
    for end in range(0, len(MATMUL), 7):
        buffer.type(MATMUL[:end] + " ¶")
        await buffer.completions("| ¶")
        await buffer.hover("| ¶")
    buffer.type(MATMUL)
    await buffer.wait_for()
    assert not buffer.client.messages


async def test_columns_count_utf16(edit):
    buffer = edit("// \u2028 \f\r\nfn f(speed: f32) -> f32 {\r\n    /* 🚀🚀 */ speed + sped\r\n}\r\n")
    (error,) = await buffer.wait_for("unknown-name")
    assert error.range.start == buffer.at("|sped") == types.Position(2, 23)
    assert "speed: f32" in await buffer.hover("|speed +")
    (action,) = await buffer.actions(error.range)
    assert buffer.edited(action.edit.changes[buffer.uri]) == buffer.text.replace("sped", "speed")


async def test_an_unsaved_sibling_stands_for_its_file(edit, tmp_path):
    (tmp_path / "a földer" / "library.tg").write_text(LIBRARY)
    user = edit(USER)
    await user.wait_for()
    library = edit(LIBRARY.replace("pub ", ""), "library.tg")
    await user.wait_for("unresolved-import")
    library.type(LIBRARY.replace("x + x", "x + y"))
    (error,) = await user.wait_for("unknown-name")
    assert error.range.start == user.at("|use library")
    assert error.related_information[0].location.uri == library.uri
    library.close()
    await user.wait_for()


async def test_a_file_that_appears_on_disk(edit, tmp_path):
    user = edit(USER)
    await user.wait_for("unresolved-import")
    path = tmp_path / "a földer" / "library.tg"
    path.write_text(LIBRARY)
    event = types.FileEvent(path.as_uri(), types.FileChangeType.Created)
    user.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
    await user.wait_for()
    found = await user.definition("(|double(x)")
    assert (found.uri, found.range.start) == (path.as_uri(), types.Position(1, 7))
    assert (await user.definition("use |library")).uri == path.as_uri()
    assert await user.hover("(|double(x)") == "```tg\npub fn double(x: f32) -> f32\n```\n\nTwice `x`."
    assert list(await user.completions("library::|")) == ["double"]
    assert list(await user.completions("use |")) == ["library", "ops"]


async def test_hover_and_definition_in_a_buffer_with_no_file(edit):
    buffer = edit(MATMUL, "untitled:Untitled-1")
    assert "k: Axis<K>" in await buffer.hover("a[m, |k]")
    assert "T: Float" in await buffer.hover("as |T")
    assert "axis that they share" in await buffer.hover("|dot(")
    assert "any strides" in await buffer.hover("&|DenseTensor")
    assert await buffer.hover("|par for") is None
    found = await buffer.definition("= |acc as")
    assert (found.uri, found.range.start) == (buffer.uri, buffer.at("mut |acc"))


async def test_the_methods_of_a_softmax(edit):
    buffer = edit("fn f<M>(m: Axis<M>) {\n    let mut mix = Softmax::new([m]);\n    let top = mix.max();\n}\n")
    assert "accumulator" in await buffer.hover("Softmax::|new")
    assert "weighs most" in await buffer.hover("mix.|max")
    assert (await buffer.completions("mix.|")).keys() == {"add", "mean", "logsumexp", "max", "total"}
    assert (await buffer.completions("Softmax::|")).keys() == {"new"}


async def test_a_closure(edit):
    text = (Path(__file__).parents[2] / "examples" / "epilogue.tg").read_text()
    buffer = edit(text + "fn apply(f: impl Fn(f32) -> f32) -> f32 {\n    f(1.0)\n}\n")
    assert "n: Index<N>" in await buffer.hover("bias[|n]")
    assert "takes a closure" in await buffer.hover("impl |Fn")
    assert "f: impl Fn(f32) -> f32" in await buffer.hover(" |f(1.0)")
    found = await buffer.completions("max(z + |bias")
    assert (found["z"].detail, found["m"].detail) == ("f32", "Index<M>")
    assert "z" not in await buffer.completions("gemm(|a")


async def test_inlay_hints(edit):
    buffer = edit(MATMUL)
    hints = await buffer.client.text_document_inlay_hint_async(types.InlayHintParams(buffer.id, EVERYWHERE))
    shown = buffer.edited([types.TextEdit(types.Range(hint.position, hint.position), hint.label) for hint in hints])
    assert "let mut c: DenseTensor<[M, N], T> =" in shown
    assert "par for (m: Axis<M>, n: Axis<N>) in" in shown
    assert "let mut acc: Tile<[m, n], f32> =" in shown


async def test_completion(edit):
    buffer = edit(MATMUL.replace("c[m, n] = acc as T;", "let v = ex\n        a.\n        ; T::\n; #[\n// note"))
    found = await buffer.completions("= ex|")
    assert found["exp"].detail == "exp(x)"
    assert "e to the power" in found["exp"].documentation.value
    assert found["acc"].detail == "Tile<[m, n], f32>"
    assert {"a", "m", "K", "matmul", "par", "bf16", "assert!"} <= found.keys()
    assert "k" not in found
    methods = await buffer.completions(" a.|")
    assert "permute" in methods
    assert "sum" not in methods
    assert "MAX" in await buffer.completions("T::|")
    assert "any_tile_size" in await buffer.completions("#[|")
    assert await buffer.completions("// no|") == {}


@pytest.mark.parametrize(
    ("typed", "more"),
    [
        ("if M > 0 { ¶", set()),
        ("if M > 0 { let z = 1; let unfinished = z¶", {"z"}),
        ("for j in 0..2 { acc += dot(a[m, ¶", {"j"}),
        ("let y = max(if M > 0 { let z = 1; ¶ }", {"z"}),
        ("max(1;\nfor j in 0..2 { // {\n¶", {"j"}),
        ("{ let z = 1; } ¶\nif M > 0 { let later = 1;", set()),
        ("¶ }", set()),
    ],
)
@pytest.mark.parametrize("at_the_end", [False, True])
async def test_completion_while_brackets_do_not_pair_up(edit, typed, more, at_the_end):
    before, after = MATMUL.split("acc += dot(a[m, k], b[k, n]);")
    text = before + typed + ("" if at_the_end else after + "fn next(other: f32) {}\n")
    head = text.partition("¶")[0]
    buffer = edit(text.replace("¶", ""))
    found = await buffer.completions(head + "|")
    variables = {name for name, item in found.items() if item.kind == types.CompletionItemKind.Variable}
    assert variables == {"T", "M", "N", "K", "a", "b", "c", "m", "n", "acc", "k", *more}
    assert found["acc"].detail == "Tile<[m, n], f32>"
    assert ("next" in found) != at_the_end


async def test_methods_while_a_brace_is_open(edit):
    buffer = edit("fn f<N>(x: &Vector<N>) {\n    if N > 0 {\n        x.\n}\ntype Vector<N> = DenseTensor<[N], f32>;\n")
    methods = await buffer.completions("x.|")
    assert "permute" in methods
    assert "sum" not in methods


async def test_a_pointer_kernel(edit):
    buffer = edit("@jit\nfn f(x: &DenseTensor<DynamicShape, f32>) {\n    let i = triton::arange(0, 8);\n    i.;\n}\n")
    assert "i: Block<[8], usize>" in await buffer.hover("let |i")
    assert "triton::arange(start, end, step?)" in await buffer.hover("::|arange")
    assert "program_id" in await buffer.completions("triton::|")
    assert "expand_dims" in await buffer.completions("i.|;")


async def test_quick_fixes(edit):
    buffer = edit("# One.\nfn f() {\n    let x = 1\n    let y = 2;\n}\n")
    _, semicolon = await buffer.wait_for("python-syntax", "missing-semicolon")
    (action,) = await buffer.actions(semicolon.range)
    assert action.title == "Fix: add `;`"
    assert buffer.edited(action.edit.changes[buffer.uri]) == buffer.text.replace("= 1", "= 1;")
    (action,) = await buffer.actions(EVERYWHERE, [types.CodeActionKind.SourceFixAll])
    buffer.type(buffer.edited(action.edit.changes[buffer.uri]))
    await buffer.wait_for()


@pytest.mark.parametrize(
    ("only", "kinds"),
    [
        (None, ["quickfix"]),
        (["quickfix"], ["quickfix"]),
        (["source"], ["source.fixAll"]),
        (["quickfix", "source.fixAll"], ["quickfix", "source.fixAll"]),
        ([""], ["quickfix", "source.fixAll"]),
        (["refactor", "source.fix"], []),
    ],
)
async def test_actions_are_of_the_kinds_asked_for(edit, only, kinds):
    buffer = edit("# One.\nfn f() {}\n")
    assert [action.kind for action in await buffer.actions(EVERYWHERE, only)] == kinds


async def test_formatting(edit):
    buffer = edit(MATMUL.replace("    ", "\t") + "// 🚀")
    assert await buffer.formatted() == MATMUL + "// 🚀\n"
    buffer.type("fn  f( {")
    assert await buffer.formatted() == "fn  f( {"


@pytest.mark.parametrize(("last", "status"), [([{"id": 2, "method": "shutdown"}], 0), ([], 1)])
async def test_exit_status(last, status):
    first = {"id": 1, "method": "initialize", "params": {"capabilities": {}}}
    bodies = [json.dumps({"jsonrpc": "2.0", **message}) for message in (first, *last, {"method": "exit"})]
    stream = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies).encode()
    server = await asyncio.create_subprocess_exec(sys.executable, "-m", "tgc", "lsp", stdin=PIPE, stderr=PIPE)
    _, errors = await server.communicate(stream)
    assert (server.returncode, errors) == (status, b"")
