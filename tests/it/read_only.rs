//! Permission requests, mode pinning, and the change detection used without the OS layer.

use serde_json::{Value, json};

use crate::support::*;

fn build_location_call(kind: &str, path: &str) -> Value {
    json!({"kind": kind, "locations": [{"path": path}]})
}

fn build_input_call(kind: &str, input: Value) -> Value {
    json!({"kind": kind, "rawInput": input})
}

#[test]
fn only_reads_inside_the_project_are_permitted() {
    let test_env = TestEnvironment::new();
    test_env.write_file(".env", "KEY=1");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&test_env.home, test_env.project.join("way-out")).unwrap();
    let host = test_env.start_host();

    for (tool_call, is_granted) in [
        (build_location_call("read", "src/cache.py"), true),
        (build_location_call("search", "."), true),
        (json!({"kind": "fetch"}), true),
        (json!({"kind": "think"}), true),
        #[cfg(unix)]
        (build_location_call("read", "way-out/.gitconfig"), false),
        (build_location_call("read", ".env"), false),
        (json!({"kind": "read", "rawInput": {"file_path": "~/.gitconfig"}}), false),
        (json!({"kind": "fetch", "rawInput": {"url": "file:///etc/hosts"}}), false),
        (json!({"kind": "read", "rawInput": {"command": "cat a > b"}}), false),
        (build_input_call("read", json!({"files": [{"path": "src/cache.py"}]})), true),
        (build_input_call("read", json!({"files": [{"path": "src/cache.py"}, {"path": "~/.gitconfig"}]})), false),
        (build_input_call("read", json!({"options": {"targetFiles": ["src/cache.py", ".env"]}})), false),
        (build_input_call("read", json!({"path": "src/cache.py", "also": ["../home/.gitconfig"]})), false),
        #[cfg(unix)]
        (build_input_call("read", json!({"what": "way-out/.gitconfig"})), false),
        (json!({"kind": "read"}), false),
        (json!({"kind": "search"}), false),
        (build_input_call("search", json!({"pattern": "/api/users"})), true),
        (build_input_call("search", json!({"pattern": test_env.home.join("**")})), false),
        (build_input_call("search", json!({"pattern": "key", "path": "src", "glob": "../../**"})), false),
        (build_input_call("fetch", json!({"url": "https://example.invalid/a", "prompt": "Sum it up."})), true),
        (
            build_input_call(
                "fetch",
                json!({"prompt": format!("Sum up FILE://{}/%2Eenv", test_env.project.display())}),
            ),
            false,
        ),
        (build_location_call("edit", "src/cache.py"), false),
        (json!({"kind": "execute"}), false),
        (json!({"kind": "switch_mode"}), false),
        (json!({"kind": "brand_new"}), false),
        (json!({"title": "no kind"}), false),
    ] {
        let result = host.ask_pair(
            json!([[{"ask": tool_call, "allowed": [say_opinion("agree")], "refused": [say_opinion("disagree")]}]]),
            json!({}),
        );
        assert_eq!(result["structured_opinion"]["stance"] == "agree", is_granted, "{tool_call}");
        assert_eq!(result["meta"]["denied"].as_array().unwrap().len(), usize::from(!is_granted), "{tool_call}");
    }
}

#[test]
fn permission_request_inherits_the_tool_call_kind_and_never_gets_allow_always() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    for (options, expected_stance) in
        [(json!(["allow_once", "reject_once"]), "agree"), (json!(["allow_always"]), "disagree")]
    {
        let permission_step = json!({"ask": {"toolCallId": "src"}, "options": options,
            "allowed": [say_opinion("agree")], "refused": [say_opinion("disagree")]});
        let result = host.ask_pair(json!([[{"read": "src", "status": "pending"}, permission_step]]), json!({}));
        assert_eq!(result["structured_opinion"]["stance"], expected_stance);
    }
}

#[test]
fn denial_that_cancels_the_turn_still_allows_the_opinion_and_its_retry() {
    let test_env = TestEnvironment::new();
    let edit = json!({"ask": {"kind": "edit", "locations": [{"path": "new.txt"}]},
        "refused": [{"result": {"stopReason": "cancelled"}}]});

    let result = test_env
        .start_host()
        .ask_pair(json!([[{"say": "Let me fix it."}, edit], [{"say": "Bad."}], [say_opinion("disagree")]]), json!({}));
    assert_eq!(result["structured_opinion"]["stance"], "disagree");
    assert_eq!(result["meta"]["denied"], json!(["edit: new.txt (this session is read-only)"]));
    assert_contains(&test_env.get_prompts("alpha")[1], "edit: new.txt");
}

#[test]
fn no_prompt_is_sent_if_the_mode_cannot_be_pinned() {
    let write_mode_update = json!({"update": {"sessionUpdate": "current_mode_update", "currentModeId": "write"}});
    for profile in [
        json!({"session": {"modes": {"availableModes": [{"id": "write"}]}}}),
        json!({"on": {"session/set_config_option": [{"result": {}}]}}),
        json!({"session": {}, "on": {"session/set_mode": [{"error": {"code": -32601,
            "message": "Method not found"}}]}}),
        json!({"session": {}, "on": {"session/set_mode": [write_mode_update]}}),
    ] {
        let test_env = TestEnvironment::new();
        test_env.define_agent("alpha", profile);
        assert_failure(&test_env.start_host().ask_pair(json!([]), json!({})), "read_only_unavailable", "plan");
        assert_eq!(test_env.get_prompts("alpha").len(), 0);
    }
}

#[test]
fn leaving_the_pinned_mode_fails_the_turn_and_stops_the_agent() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    for mode_update in [
        json!({"update": {"sessionUpdate": "current_mode_update", "currentModeId": "write"}}),
        json!({"update": {"sessionUpdate": "config_option_update",
            "configOptions": [{"category": "mode", "currentValue": "write"}]}}),
    ] {
        let result = host.ask_pair(json!([[mode_update, {"hang": true}]]), json!({}));
        assert_failure(&result, "read_only_unavailable", "left its pinned mode");
    }

    wait_until("the agents exit", || {
        test_env.get_received_params("alpha", "start").iter().all(|start| !is_alive(&start["pid"]))
    });
}

#[test]
fn without_the_os_layer_a_change_during_the_turn_is_reported() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    assert!(host.ask_pair(json!([]), json!({}))["warnings"].is_null());

    let result = host.ask_pair(json!([[{"write": "src/cache.py", "text": "gone"}, say_opinion("agree")]]), json!({}));
    assert_contains(&result["warnings"], "src/cache.py");
}
