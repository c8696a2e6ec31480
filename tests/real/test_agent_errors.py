"""Classification of the real agents' errors, model reporting and API key authentication."""

import time

import pytest

from harness import PAIR_AGENTS, reply_error, reply_opinion, reply_text


def run_analyze_job(bridge, agent, script, **arguments):
    return bridge.call_tool("delegate", agent_id=agent, mode="analyze", goal=script.tag, **arguments)


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_text_of_dropped_stream_is_excluded_from_the_answer(bridge, model, agent):
    script = model.add_script(reply_text("The cache is safe to sh", ending="dropped"), reply_text("The cache leaks."))

    assert run_analyze_job(bridge, agent, script)["summary"] == "The cache leaks."
    assert len(script.requests) == 2


@pytest.mark.parametrize("agent", ["claude-code", "codex", "codex-exec"])
def test_truncated_answer_is_kept_and_reported_as_cut_off(bridge, model, agent):
    result = run_analyze_job(
        bridge, agent, model.add_script(reply_text("It ignores the usage limit and th", ending="limit"))
    )

    assert result["error"] == "answer_cut_off", result
    assert result["summary"].endswith("It ignores the usage limit and th")


@pytest.mark.parametrize(
    ("agent", "requested_model", "responding_model"),
    [
        ("claude-code", "opus", "claude-haiku-4-5"),
        ("codex", "gpt-6.3-astra", "gpt-6-luna"),
        ("codex-exec", "gpt-6.3-astra", "gpt-6-luna"),
    ],
)
def test_result_names_the_responding_model(bridge, model, agent, requested_model, responding_model):
    script = model.add_script(reply_text("Done.", responding_model=responding_model))

    result = run_analyze_job(bridge, agent, script, model=requested_model)

    assert result["model"] == responding_model


def test_claude_errors_are_classified_by_cause(test_env, model):
    bridge = test_env.start_bridge(CLAUDE_CODE_MAX_RETRIES="0")
    for step, expected_cause in [
        (reply_error(429, "Slow down.", "rate_limit_error"), "rate_limit"),
        (reply_error(529, "Overloaded", "overloaded_error"), "overloaded"),
        (reply_error(400, "prompt is too long: 250000 tokens > 200000 maximum"), "long_context"),
        (reply_error(401, "API key expired", "authentication_error"), "expired_sign_in"),
        (reply_error(400, "Your credit balance is too low to access the Anthropic API"), "spent_credits"),
    ]:
        result = bridge.ask_pair("claude-code", model.add_script(step))
        assert (result["details"].get("cause"), result["answer"]) == (expected_cause, ""), result


def test_codex_is_not_called_before_its_quota_reset_time(test_env, model):
    reset_time = int(time.time()) // 60 * 60 + 3 * 24 * 3600
    script = model.add_script(
        reply_error(429, "The limit has been reached", "usage_limit_reached", code=None, resets_at=reset_time)
    )
    bridge = test_env.start_bridge(TZ="JST-9")

    job_result = run_analyze_job(bridge, "codex-exec", script)
    pair_result = bridge.ask_pair("codex", script)

    assert job_result["error"] == "quota_exhausted"
    assert pair_result["error"] == "quota_exhausted"
    assert len(script.requests) == 1
    assert pair_result["details"]["retry_at"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(reset_time))


def test_invalid_codex_config_is_not_reported_as_authentication_error(test_env, model):
    test_env.write_file(
        "~/.codex/config.toml", test_env.read_file("~/.codex/config.toml").replace('"responses"', '"chat"')
    )
    bridge = test_env.start_bridge()

    for result in [
        bridge.ask_pair("codex", model.add_script(reply_opinion())),
        run_analyze_job(bridge, "codex-exec", model.add_script(reply_text(""))),
    ]:
        assert result["error"] == "config_invalid", result
        assert "wire_api" in result["message"]


@pytest.mark.parametrize("variable", ["CODEX_API_KEY", "OPENAI_API_KEY"])
def test_api_key_variable_authenticates_codex_pair_and_is_not_stored(test_env, model, variable):
    test_env.write_file("~/.codex/config.toml", f'openai_base_url = "{model.url}/v1"\n')
    result_without_key = test_env.start_bridge().ask_pair("codex", model.add_script(reply_opinion()))
    assert result_without_key["error"] == "authentication_required"

    result = test_env.start_bridge(**{variable: "dummy-key-in-env"}).ask_pair(
        "codex", model.add_script(reply_opinion())
    )

    assert result["status"] == "success", result
    assert test_env.run_command("grep", "-rl", "dummy-key-in-env", test_env.home).stdout == ""


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_unlisted_model_behind_gateway_is_the_only_model_requested(bridge, model, agent):
    script = model.add_script(reply_opinion())

    result = bridge.ask_pair(agent, script, model="house-coder-2")

    assert result["status"] == "success", result
    assert "unverified" in str(result["warnings"])
    # This includes auxiliary requests, such as those for a title.
    assert {request.model for request in model.requests} == {"house-coder-2"}
