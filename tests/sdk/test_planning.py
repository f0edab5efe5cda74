import subprocess
import sys

import pytest

from dagwright.sdk import planning
from support.models import GeminiStandIn, OpenAIStandIn

ANSWER = "name: hello\nnodes:\n  greet: {type: set, with: {text: Hello}}\n"


@pytest.mark.parametrize("provider", [OpenAIStandIn, GeminiStandIn])
def test_plan_then_edit_then_fix(provider, monkeypatch):
    with provider() as model:
        change = "changes: {nodes: {greet: {type: set, with: {text: Hi}}}}"
        model.use(monkeypatch).script(ANSWER, change, change)
        assert planning.plan("Say hello").name == "hello"
        assert "+      text: Hi" in planning.draft("Say hi", edit=ANSWER).to_json()["diff"]
        planning.draft_fix(ANSWER, "greet", {"message": "Too long."}, {"before": {"word": "confidential"}})
        assert planning.guide() in model.prompts[0]
        assert "before: {word: string}" in model.prompts[2]
        assert "confidential" not in model.prompts[2]


def test_search_covers_the_built_in_pieces(monkeypatch):
    with OpenAIStandIn() as model:
        model.use(monkeypatch)
        monkeypatch.setenv("PLANNER_EMBED_MODEL", "text-embedding-3-small")
        assert "feed" in [piece.name for piece in planning.search_pieces("entries of an RSS feed", 2)]


def test_planning_with_the_built_ins_loads_neither_the_embedder_nor_prefect(monkeypatch):
    script = "import sys; from dagwright.sdk.planning import plan; plan('Say hello'); print(*sys.modules)"
    with OpenAIStandIn() as model:
        model.use(monkeypatch).script(ANSWER)
        loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"fastembed", "onnxruntime", "prefect"} & set(loaded.split())
