"""The standard LSP features, on the text in the editor's buffer."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import anyio
from lsprotocol import types
from pygls.lsp.server import LanguageServer

from ullage_protocol.errors import UllageError
from ullage_server.rpc.dispatch import internal_error
from ullage_server.rpc.lsp.positions import Positions
from ullage_server.runtime.core.tasks import Task
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import documents
from ullage_server.runtime.usecases.documents import Action, Analysis, Remark

_SECONDS_OF_QUIET = 0.15  # after a keystroke, before the work starts
_SECONDS_BETWEEN_LOOKS_AT_THE_CONFIG = 1
# pygls does not announce `codeAction/resolve` by itself, and editors ask only a server that does.
_ACTIONS = types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix], resolve_provider=True)
_WHOLE_FILE = types.Range(types.Position(0, 0), types.Position(2**31 - 2, 0))


@dataclass
class _Buffer:
    """One version of an open document, analysed."""

    version: int
    positions: Positions
    analysis: Analysis | None
    remarks: list[Remark]


class Editor:
    """Keeps an analysis of each open document, and answers an editor from it."""

    def __init__(self, server: LanguageServer, workspace: Workspace) -> None:
        self._server, self._workspace = server, workspace
        self._buffers: dict[str, Task[_Buffer]] = {}
        self._config_watch = Task(self._follow_config)
        features: list[tuple[str, Callable[[Any], Any], Any]] = [
            (types.TEXT_DOCUMENT_DID_OPEN, self._changed, None),
            (types.TEXT_DOCUMENT_DID_CHANGE, self._changed, None),
            (types.TEXT_DOCUMENT_DID_CLOSE, self._closed, None),
            (types.TEXT_DOCUMENT_CODE_LENS, self._lenses, None),
            (types.TEXT_DOCUMENT_HOVER, self._hover, None),
            (types.TEXT_DOCUMENT_CODE_ACTION, self._actions, _ACTIONS),
            (types.CODE_ACTION_RESOLVE, self._resolve, None),
        ]
        for name, method, options in features:
            server.feature(name, options)(_as_function(method))

    def close(self) -> None:
        self._config_watch.cancel()
        for task in self._buffers.values():
            task.cancel()

    async def _follow_config(self) -> None:
        def state() -> object:
            try:
                return self._workspace.preferences()
            except UllageError as error:
                return error.message

        last = state()
        while True:
            await anyio.sleep(_SECONDS_BETWEEN_LOOKS_AT_THE_CONFIG)
            if (now := state()) != last:
                last = now
                for uri in list(self._buffers):
                    self._start_analysis(uri)

    def _changed(self, params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
        if documents.is_of_interest(unquote(params.text_document.uri)):
            self._start_analysis(params.text_document.uri)

    def _start_analysis(self, uri: str) -> None:
        earlier = self._buffers.get(uri)
        if earlier:
            earlier.cancel()
        document = self._server.workspace.get_text_document(uri)
        self._buffers[uri] = Task(partial(self._analyse, uri, document.version or 0, document.source, bool(earlier)))

    def _closed(self, params: types.DidCloseTextDocumentParams) -> None:
        if task := self._buffers.pop(params.text_document.uri, None):
            task.cancel()
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))

    async def _analyse(self, uri: str, version: int, text: str, is_edit: bool) -> _Buffer:
        encoding = self._server.workspace.position_encoding or types.PositionEncodingKind.Utf16

        def work() -> _Buffer:
            buffer = _Buffer(version, Positions(text, getattr(encoding, "value", encoding)), None, [])
            try:
                buffer.analysis = documents.analyse(self._workspace, unquote(uri), text)
                buffer.remarks = buffer.analysis.remarks() if buffer.analysis else []
            except Exception as error:
                failure = error if isinstance(error, UllageError) else internal_error("an editor feature", error)
                buffer.remarks = [Remark(0, None, False, "not-checked", failure.message)]
            return buffer

        await anyio.sleep(_SECONDS_OF_QUIET if is_edit else 0)
        buffer = await self._workspace.run(work)
        diagnostics = [_diagnostic(remark, buffer.positions) for remark in buffer.remarks]
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))
        return buffer

    async def _current(self, uri: str) -> _Buffer | None:
        """Waits for the analysis of the latest text."""
        while task := self._buffers.get(uri):
            buffer = await asyncio.shield(task.future)
            if self._buffers.get(uri) is task:
                return buffer
        return None

    async def _lenses(self, params: types.CodeLensParams) -> list[types.CodeLens]:
        buffer = await self._current(params.text_document.uri)
        if buffer is None or buffer.analysis is None:
            return []
        return [
            types.CodeLens(buffer.positions.range(at, at), types.Command(title, ""))
            for at, title in buffer.analysis.lenses
        ]

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        buffer = await self._current(params.text_document.uri)
        if buffer is None or (analysis := buffer.analysis) is None:
            return None
        text = await self._workspace.run(lambda: analysis.hover(buffer.positions.offset(params.position)))
        # Plain, because it names tools, and a transcript chooses their names.
        return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text)) if text else None

    async def _actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        uri, capabilities = params.text_document.uri, self._server.client_capabilities
        buffer, kinds = await self._current(uri), params.context.only
        wants_fixes = not kinds or types.CodeActionKind.QuickFix in kinds
        if buffer is None or (analysis := buffer.analysis) is None or not wants_fixes:
            return []
        start, end = map(buffer.positions.offset, (params.range.start, params.range.end))
        stem = unquote(uri).rpartition("/")[2].rpartition(".")[0]
        own = capabilities.text_document and capabilities.text_document.code_action
        resolves_edits = own and own.data_support and own.resolve_support and "edit" in own.resolve_support.properties
        offered = []
        for wanted, title in (await self._workspace.run(lambda: analysis.actions(start, end, stem))).items():
            action = types.CodeAction(title, kind=types.CodeActionKind.QuickFix, data={"uri": uri, **wanted._asdict()})
            if not resolves_edits:
                action.edit = await self._edit(uri, buffer, wanted)
            if resolves_edits or action.edit:
                offered.append(action)
        return offered

    async def _resolve(self, action: types.CodeAction) -> types.CodeAction:
        data = action.data if isinstance(action.data, dict) else {}
        if buffer := await self._current(data.get("uri", "")):
            action.edit = await self._edit(
                data["uri"], buffer, Action(data["name"], data.get("guard"), data.get("start"))
            )
        if action.edit is None:
            message = "ullage cannot do that here. `ullage fit` and `ullage lint --repair` say why."
            self._server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, message))
        return action

    async def _edit(self, uri: str, buffer: _Buffer, action: Action) -> types.WorkspaceEdit | None:
        analysis, editing = buffer.analysis, self._server.client_capabilities.workspace
        rewrite = await self._workspace.run(lambda: analysis.rewrite(action)) if analysis else None
        supported = (editing and editing.workspace_edit) or types.WorkspaceEditClientCapabilities()
        if rewrite is None or (rewrite.is_new_file and "create" not in (supported.resource_operations or ())):
            return None
        if rewrite.is_new_file:
            # A transcript belongs to its agent, and is no request.
            target = f"{uri.rpartition('.')[0]}.{action.name}.json"
            filling = types.TextEdit(_WHOLE_FILE, rewrite.text)
            document = types.OptionalVersionedTextDocumentIdentifier(target)
            creation = types.CreateFile(target, options=types.CreateFileOptions(ignore_if_exists=True))
            return types.WorkspaceEdit(document_changes=[creation, types.TextDocumentEdit(document, [filling])])
        edit = buffer.positions.edit_to(rewrite.text)
        if not supported.document_changes:
            return types.WorkspaceEdit({uri: [edit]})
        document = types.OptionalVersionedTextDocumentIdentifier(uri, buffer.version)
        return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(document, [edit])])


def _as_function(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """pygls sets attributes on a handler, which a bound method does not allow."""

    async def awaiting(params: Any) -> Any:
        return await Task(partial(method, params)).result()  # pygls cancels in asyncio's way

    return awaiting if inspect.iscoroutinefunction(method) else lambda params: method(params)


def _diagnostic(remark: Remark, positions: Positions) -> types.Diagnostic:
    severity = types.DiagnosticSeverity.Error if remark.is_error else types.DiagnosticSeverity.Warning
    return types.Diagnostic(
        positions.range(remark.start, remark.end), remark.message, severity, remark.code, source="ullage"
    )
