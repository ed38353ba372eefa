"""Loopback stand-ins for the services. They play a script, and answer 400 to a request that breaks
the protocol. Requests and responses are both held to the official SDKs' types."""

import base64
import itertools
import json
import re
import threading
import time
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import openrouter.components
import sdk_types
from google.genai import types as gemini

KEY = "right-key-0123456789"
# Of 1,000 tokens in, 600 were cached; of 50 out, 30 were reasoning.
INPUT, CACHED, OUTPUT, REASONING = 1000, 600, 50, 30
BILLED = 0.004


@dataclass
class Turn:
    """What the scripted model does. A call is a name and the text of its arguments."""

    calls: list = field(default_factory=list)
    text: str = ""
    is_cut: bool = False


@dataclass
class Fault:
    status: int
    body: dict
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})


def is_json(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def check_name(name):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name), name


def check_strict(schema):
    """OpenAI's rule for strict tools."""
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False and schema["required"] == list(schema["properties"])
    for part in [
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", []),
        *filter(None, [schema.get("items")]),
    ]:
        check_strict(part)


class Service:
    """`script` gets each request's body and the number of replies in it, and gives a Turn or a Fault."""

    key_header = "authorization"
    base_path = "/v1"
    bad_key = Fault(401, {"error": {"message": "Incorrect API key provided: wrong-key-0123456789"}})

    def __init__(self, script):
        self.script, self.bodies, self.headers, self.violations = script, [], [], []
        # By the id of a call, or a signature: what must come back with it.
        self.issued, self.numbers, self.lock = {}, itertools.count(1), threading.Lock()
        self.active = self.most_active = 0
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                answer = service.answer(
                    self.path, self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))
                )
                self.send_response(answer.status)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(answer.body).encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self.server.server_port}{self.base_path}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, headers, body):
        with self.lock:
            self.bodies.append(body)
            self.headers.append(str(headers))
            self.active += 1
            self.most_active = max(self.most_active, self.active)
        try:
            time.sleep(0.002)
            if headers.get(self.key_header, "").removeprefix("Bearer ") != KEY:
                return self.bad_key
            assert path == self.base_path + self.path, path
            turn = self.script(body, self.check(body, headers))
            return turn if isinstance(turn, Fault) else Fault(200, self.write(turn, next(self.numbers)))
        except Exception:
            self.violations.append(traceback.format_exc())
            return Fault(400, {"error": {"message": "the request breaks the protocol"}})
        finally:
            with self.lock:
                self.active -= 1

    def attach(self, edgeval):
        """Points edgeval here, and gives the model's name."""
        edgeval.env |= {self.key_variable: KEY, self.address_variable: self.url}
        return f"{self.name}:m"


class OpenAi(Service):
    name, key_variable, address_variable, path = "openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/responses"
    no_credit = Fault(429, {"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}})
    too_long = Fault(400, {"error": {"message": "Your input is too large.", "code": "context_length_exceeded"}})

    def check(self, body, _):
        sdk_types.check(body, openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming)
        assert body["store"] is False and not (
            "temperature" in body and body.get("reasoning", {}).get("effort", "none") != "none"
        )
        for tool in body.get("tools", []):
            check_name(tool["name"])
            if tool["strict"]:
                check_strict(tool["parameters"])
        unanswered, items = [], body["input"]
        for at, item in enumerate(items):
            if item.get("type") == "function_call":
                check_name(item["name"])
                assert is_json(item["arguments"]) and self.issued.get(item["call_id"], items[0]) in items[:at]
                unanswered.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                unanswered.remove(item["call_id"])
        assert not unanswered
        return sum(item.get("type") == "reasoning" for item in items)

    def write(self, turn, number):
        thought = {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [{"type": "summary_text", "text": "Hm."}],
            "encrypted_content": f"sealed/{number}==",
        }
        said = [{"type": "output_text", "text": turn.text, "annotations": []}]
        output = [thought] + [
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": said}
        ] * bool(turn.text)
        for at, (name, arguments) in enumerate(turn.calls):
            self.issued[f"call_{number}_{at}"] = thought
            output.append(
                {
                    "type": "function_call",
                    "id": f"fc_{number}_{at}",
                    "call_id": f"call_{number}_{at}",
                    "name": name,
                    "arguments": arguments,
                }
            )
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        usage |= {
            "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": REASONING},
        }
        response = {
            "id": "r",
            "object": "response",
            "created_at": 0,
            "model": "m",
            "output": output,
            "usage": usage,
            "error": None,
        }
        response |= {
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "status": "incomplete" if turn.is_cut else "completed",
        }
        response["incomplete_details"] = {"reason": "max_output_tokens"} if turn.is_cut else None
        openai.types.responses.Response.model_validate(response)
        return response

    def sent(self, body):
        return (
            body.get("temperature"),
            body.get("reasoning", {}).get("effort"),
            any(tool["strict"] for tool in body["tools"]),
        )

    def tools(self, body):
        return [(tool["name"], tool["parameters"]) for tool in body["tools"]]


class Anthropic(Service):
    name, key_variable, address_variable, path = "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1/messages"
    key_header, base_path = "x-api-key", ""
    no_credit = Fault(400, {"type": "error", "error": {"message": "Your credit balance is too low to access the API."}})
    too_long = Fault(400, {"type": "error", "error": {"message": "prompt is too long: 250000 tokens > 200000 maximum"}})

    def check(self, body, headers):
        sdk_types.check(body, anthropic.types.message_create_params.MessageCreateParamsNonStreaming)
        assert headers["anthropic-version"] == anthropic._constants.ANTHROPIC_API_VERSION
        for tool in body.get("tools", []):
            check_name(tool["name"])
            assert all(
                re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in tool["input_schema"].get("properties", {})
            )
        unanswered = []
        for at, message in enumerate(body["messages"]):
            blocks = message["content"]
            assert message["role"] == ["user", "assistant"][at % 2] and all(
                block.get("text", "x").strip() for block in blocks
            )
            assert [block.get("tool_use_id") for block in blocks[: len(unanswered)]] == unanswered
            calls = [block for block in blocks if block["type"] == "tool_use"]
            for call in calls:
                check_name(call["name"])
                assert re.fullmatch(r"[\w-]+", call["id"]) and self.issued.get(call["id"], blocks[:2]) == blocks[:2]
            unanswered = [call["id"] for call in calls]
        assert not unanswered
        return sum(message["content"][0]["type"] == "thinking" for message in body["messages"])

    def write(self, turn, number):
        thoughts = [
            {"type": "thinking", "thinking": "Hm.", "signature": f"signed/{number}=="},
            {"type": "redacted_thinking", "data": "x"},
        ]
        content = [*thoughts, {"type": "text", "text": turn.text}]
        for at, (name, arguments) in enumerate(turn.calls):
            self.issued[f"toolu_{number}_{at}"] = thoughts
            content.append(
                {
                    "type": "tool_use",
                    "id": f"toolu_{number}_{at}",
                    "name": name,
                    "input": json.loads(arguments) if is_json(arguments) else {},
                }
            )
        usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": 0}
        usage |= {"output_tokens": OUTPUT, "output_tokens_details": {"thinking_tokens": REASONING}}
        # This service never passes on broken JSON, other than by being cut off in it.
        is_cut = turn.is_cut or not all(is_json(arguments) for _, arguments in turn.calls)
        stop = "max_tokens" if is_cut else "tool_use" if turn.calls else "end_turn"
        response = {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": content,
            "stop_reason": stop,
            "usage": usage,
        }
        anthropic.types.Message.model_validate(response)
        return response

    def sent(self, body):
        return (
            body.get("temperature"),
            body.get("output_config", {}).get("effort"),
            any("strict" in tool for tool in body["tools"]),
        )

    def tools(self, body):
        return [(tool["name"], tool["input_schema"]) for tool in body["tools"]]


class Gemini(Service):
    name, key_variable, address_variable = "gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"
    key_header, base_path, path = "x-goog-api-key", "", "/v1beta/models/m:generateContent"
    bad_key = Fault(
        400, {"error": {"code": 400, "message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}}
    )
    no_credit = Fault(429, {"error": {"code": 429, "message": "Your prepayment credits are depleted."}})
    too_long = Fault(
        400, {"error": {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}}
    )

    def check(self, body, _):
        kinds = {"contents": gemini.Content, "systemInstruction": gemini.Content, "tools": gemini.Tool}
        kinds |= {"toolConfig": gemini.ToolConfig, "generationConfig": gemini.GenerationConfig}
        for key, value in body.items():
            for one in value if isinstance(value, list) else [value]:
                kinds[key].model_validate_json(json.dumps(one))
        for name, _ in self.tools(body):
            check_name(name)
        unanswered = []
        for at, content in enumerate(body["contents"]):
            parts = content["parts"]
            assert parts and content["role"] == ["user", "model"][at % 2]
            assert [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] == unanswered
            calls = [part for part in parts if "functionCall" in part]
            if calls and base64.b64decode(calls[0]["thoughtSignature"]) != b"skip_thought_signature_validator":
                assert self.issued[calls[0]["thoughtSignature"]] == [part.get("thoughtSignature") for part in parts]
            unanswered = [call["functionCall"]["name"] for call in calls]
        assert not unanswered
        return len(body["contents"]) // 2 if self.issued else 0

    def write(self, turn, number):
        signature = base64.b64encode(f"signed {number}".encode()).decode()
        calls = [
            {"functionCall": {"name": name, "args": json.loads(text)}} for name, text in turn.calls if is_json(text)
        ]
        parts = [{"text": "Hm.", "thought": True}, *[{"text": turn.text}] * bool(turn.text), *calls]
        (calls or parts)[0]["thoughtSignature"] = signature
        self.issued[signature] = [part.get("thoughtSignature") for part in parts]
        candidate = {
            "content": {"role": "model", "parts": parts},
            "finishReason": "MAX_TOKENS" if turn.is_cut else "STOP",
        }
        if len(calls) < len(turn.calls):
            candidate = {
                "finishReason": "MALFORMED_FUNCTION_CALL",
                "finishMessage": f"Malformed function call: {turn.calls[0][1]}",
            }
        usage = {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": OUTPUT - REASONING,
            "thoughtsTokenCount": REASONING,
        }
        response = {"candidates": [candidate], "usageMetadata": usage}
        gemini.GenerateContentResponse.model_validate_json(json.dumps(response))
        return response

    def sent(self, body):
        level = body["generationConfig"].get("thinkingConfig", {}).get("thinkingLevel")
        return body["generationConfig"].get("temperature"), level and level.lower(), "toolConfig" in body

    def tools(self, body):
        return [
            (one["name"], one["parametersJsonSchema"])
            for tool in body.get("tools", [])
            for one in tool["functionDeclarations"]
        ]


class Compat(Service):
    name, key_variable, path = "compat", "COMPAT_API_KEY", "/chat/completions"
    no_credit = Fault(402, {"error": {"message": "Payment required"}})
    too_long = Fault(400, {"error": {"type": "exceed_context_size_error"}})
    cost = {}

    def attach(self, edgeval):
        edgeval.env[self.key_variable] = KEY
        return f"compat:m@{self.url}"

    def thought(self, number):
        return {"reasoning_content": f"Hm {number}."}

    def check_types(self, body):
        # Reasoning is these servers' addition to OpenAI's form.
        messages = [
            {key: value for key, value in one.items() if key != "reasoning_content"} for one in body["messages"]
        ]
        sdk_types.check(
            {**body, "messages": messages},
            openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming,
        )

    def check(self, body, _):
        self.check_types(body)
        unanswered = []
        for name, _ in self.tools(body):
            check_name(name)
        for message in body["messages"]:
            if message["role"] == "tool":
                assert message["tool_call_id"] == unanswered.pop(0)
                continue
            assert not unanswered
            for call in message.get("tool_calls", []):
                check_name(call["function"]["name"])
                assert is_json(call["function"]["arguments"])
                assert all(message[key] == value for key, value in self.issued.get(call["id"], {}).items())
                unanswered.append(call["id"])
        assert not unanswered
        return sum(next(iter(self.thought(0))) in message for message in body["messages"])

    def write(self, turn, number):
        message = {"role": "assistant", "content": turn.text or None, **self.thought(number)}
        for at, (name, arguments) in enumerate(turn.calls):
            self.issued[f"call_{number}_{at}"] = self.thought(number)
            call = {"id": f"call_{number}_{at}", "type": "function", "function": {"name": name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(call)
        usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT, **self.cost}
        usage |= {
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens_details": {"reasoning_tokens": REASONING},
        }
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "length" if turn.is_cut else "tool_calls" if turn.calls else "stop",
        }
        response = {
            "id": "c",
            "object": "chat.completion",
            "created": 0,
            "model": "m",
            "system_fingerprint": "f",
            "choices": [choice],
            "usage": usage,
        }
        openai.types.chat.ChatCompletion.model_validate(response)
        return response

    def sent(self, body):
        effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
        return body.get("temperature"), effort, any("strict" in tool["function"] for tool in body["tools"])

    def tools(self, body):
        return [(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", [])]


class OpenRouter(Compat):
    name, key_variable, address_variable = "openrouter", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"
    base_path, cost, attach = "/api/v1", {"cost": BILLED}, Service.attach
    no_credit = Fault(200, {"error": {"code": 402, "message": "Insufficient credits"}})
    too_long = Fault(400, {"error": {"code": 400, "message": "This endpoint's maximum context length is 8192 tokens."}})

    def thought(self, number):
        return {
            "reasoning": "Hm.",
            "reasoning_details": [{"type": "reasoning.encrypted", "data": f"sealed/{number}=="}],
        }

    def check_types(self, body):
        sdk_types.check(body, openrouter.components.ChatRequestTypedDict)
        assert body["provider"]["require_parameters"] is True and body["provider"]["allow_fallbacks"] is False

    def write(self, turn, number):
        response = super().write(turn, number)
        openrouter.components.ChatResult.model_validate(response)
        return response


ALL = [OpenAi, Anthropic, Gemini, OpenRouter, Compat]
