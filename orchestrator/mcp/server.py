"""The tools over MCP on standard input and output. This is the only module that needs the SDK."""

import asyncio
import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, get_type_hints

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, ValidationError

from orchestrator.launch.errors import Refusal, reported
from orchestrator.mcp.tools import McpTools
from orchestrator.spec.problems import quoted, unknown
from orchestrator.views.documents import output_schema

Tool = Callable[[Any], BaseModel]

_INSTRUCTIONS = """\
railcheck says whether one GPU fabric can be accepted, and if not, which part to touch.
If there is no inventory yet, `init` drafts one. `cables` says where each cable belongs, and where it leads.
Call `plan`, then `start`, then `status` with `wait_s` until `finished` is true. Only the verdict `pass` accepts the \
fabric: `incomplete` means that something was not measured, and a simulated or narrowed run proves no more than it says.
Each finding's `next` says what to do, often with a person's hands; `evidence` gives the raw output behind it.
After the fix, call `start` with `resume`, and with `apply` if the finding's `command` has --apply.
Once it passes, `save_baseline`; `persist` keeps the settings over a restart, and `revert` undoes them.
A manual step is for a person: pass its finding on to them, and never run its --confirm yourself."""


def _described(tool: Tool, *, reads_only: bool) -> types.Tool:
    hints = get_type_hints(tool)
    return types.Tool(
        name=tool.__name__,
        description=inspect.getdoc(tool),
        input_schema=hints["asked"].model_json_schema(),
        output_schema=output_schema(hints["return"]),
        annotations=types.ToolAnnotations(read_only_hint=reads_only),
    )


def _call(offered: dict[str, Tool], name: str, arguments: dict[str, Any]) -> BaseModel:
    if name not in offered:
        raise Refusal("bad-usage", str(unknown("tool", name, offered)))
    try:
        asked = get_type_hints(offered[name])["asked"].model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal("bad-usage", f"The argument {quoted(first['loc'][0])}: {first['msg']}.") from None
    return offered[name](asked)


def _result(document: BaseModel, *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=document.model_dump_json())
    return types.CallToolResult(content=[text], structured_content=document.model_dump(mode="json"), is_error=is_error)


async def serve(tools: McpTools) -> None:
    """Returns when the client leaves. Meanwhile the SDK turns any other writing to standard output aside."""
    reading: list[Tool] = [tools.plan, tools.cables, tools.status, tools.findings, tools.evidence]
    reading += [tools.compare, tools.runs, tools.history]
    acting: list[Tool] = [tools.init, tools.start, tools.stop, tools.revert, tools.save_baseline]
    offered = {tool.__name__: tool for tool in (*reading, *acting)}

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(tool, reads_only=tool in reading) for tool in offered.values()])

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _result(await asyncio.to_thread(_call, offered, params.name, params.arguments or {}))
        except Exception as error:
            return _result(reported(error).document(), is_error=True)

    server: Server[Any] = Server(
        "railcheck",
        version=version("railcheck"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    try:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        # Before the loop closes, since that waits for any `status` that is itself waiting for the run.
        tools.background.close()
