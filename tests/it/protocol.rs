//! Behaviour common to all tools, on both MCP protocol versions.

use serde_json::{Value, json};

use crate::support::*;

/// Appends the keywords of `schema` and its subschemas to `keywords`. Asserts that each has one `type`, and that each
/// array has `items`.
fn collect_schema_keywords(schema: &Value, keywords: &mut Vec<String>) {
    for (keyword, value) in schema.as_object().expect("a schema must be an object, not a boolean") {
        keywords.push(keyword.clone());
        match keyword.as_str() {
            "properties" => {
                for property in value.as_object().unwrap().values() {
                    collect_schema_keywords(property, keywords);
                }
            }
            "items" => collect_schema_keywords(value, keywords),
            _ => {}
        }
    }

    assert!(schema["type"].is_string(), "{schema}");
    assert_eq!(schema["type"] == "array", schema.get("items").is_some(), "{schema}");
}

#[test]
fn tool_list_is_small_with_portable_schemas_and_correct_read_only_hints() {
    let test_env = TestEnvironment::new();
    let list = test_env.start_host().call_method("tools/list", json!({}));
    assert!(list.to_string().len() < 18_000, "{} bytes", list.to_string().len());
    let tools = list["tools"].as_array().unwrap();
    assert_eq!(tools.len(), 17);
    let mut keywords = Vec::new();

    for tool in tools {
        collect_schema_keywords(&tool["inputSchema"], &mut keywords);
        assert!(tool["inputSchema"].to_string().len() < 4_000);
        let mutating_tools = [
            "codex_run",
            "antigravity_run",
            "delegate",
            "undo_job",
            "cancel_job",
            "resolve_finding",
            "prove_finding",
            "apply_job",
        ]
        .map(Value::from);
        assert_eq!(tool["annotations"]["readOnlyHint"], !mutating_tools.contains(&tool["name"]), "{}", tool["name"]);
    }

    let portable_keywords = ["type", "properties", "required", "description", "items", "enum", "minimum", "maximum"];
    keywords.retain(|keyword| !portable_keywords.contains(&keyword.as_str()));
    assert_eq!(keywords, Vec::<String>::new());
}

#[test]
fn newest_protocol_needs_no_handshake() {
    let test_env = TestEnvironment::new();
    let host = Host::start(test_env.create_bridge_command(), |_, _| json!({}));

    let discovered = host.call_method("server/discover", json!({"_meta": build_protocol_meta(json!({}))}));
    assert_contains(&discovered["supportedVersions"], "2026-07-28");
    assert!(discovered["instructions"].as_str().unwrap().len() < 2_000);

    let arguments = build_question(json!([[say_opinion("partial")]]), json!({"agent_id": "alpha"}));
    let call = host.send_request(
        "tools/call",
        json!({"name": "ask_pair", "arguments": arguments, "_meta": build_protocol_meta(json!({}))}),
    );
    assert_eq!(host.wait_for_result(call)["structured_opinion"]["stance"], "partial");
}

#[test]
fn disconnect_before_the_handshake_exits_successfully() {
    let test_env = TestEnvironment::new();
    assert!(Host::start(test_env.create_bridge_command(), |_, _| json!({})).close_and_wait().success());
}

#[test]
fn loosely_typed_arguments_are_coerced() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let loose_args = json!({"agent_id": "Alpha", "files": "src/cache.py", "blind": "False", "wait_ms": "30000.0",
        "context": null, "model": "", "colour": "blue"});

    let result = host.ask_pair(json!([[say_opinion("agree")]]), loose_args);
    assert_eq!(result["meta"]["files_read"], json!(["src/cache.py"]));
    assert_contains(&result["warnings"], "`colour`");

    let arguments = build_question(json!([]), json!({"agent_ids": r#"["alpha", "beta"]"#}));
    let panel = host.call_tool("consult_panel", arguments);
    assert_eq!(panel["stance_tally"]["agree"], 2);
}

#[test]
fn invalid_argument_is_named_and_starts_no_agent() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    for (field, value) in [
        ("main_agent_position", json!("  ")),
        ("user_request", json!(null)),
        ("prompt", json!({"a": 1})),
        ("context", json!("x".repeat(5_000_000))),
        ("blind", json!("perhaps")),
        ("wait_ms", json!(-1)),
        ("files", json!([[1]])),
        ("files", json!(["../home/.gitconfig"])),
        ("files", json!(["missing.py"])),
        ("cwd", json!("..")),
        ("cwd", json!("src/cache.py")),
    ] {
        assert_failure(&host.ask_pair(json!([]), json!({field: value})), "invalid_argument", &format!("`{field}`"));
    }

    assert_failure(&host.ask_pair(json!([]), json!({"agent_id": "gamma"})), "unknown_agent", "alpha, beta");
    assert_eq!(test_env.get_received_params("alpha", "start").len(), 0);
}

fn build_root(path: &std::path::Path) -> Value {
    json!({"uri": format!("file://{}", path.display()).replace(' ', "%20")})
}

#[test]
fn first_root_is_the_project_and_other_roots_are_accessible() {
    let test_env = TestEnvironment::new();
    let first_root = test_env.root.join("my 프로젝트");
    let second_root = test_env.root.join("second");
    test_env.write_file(first_root.join("a.txt"), "a");
    test_env.write_file(second_root.join("b.txt"), "b");
    let roots =
        json!({"roots": [{"uri": "https://example.invalid/"}, build_root(&first_root), build_root(&second_root)]});
    let host = Host::start(test_env.create_bridge_command(), move |_, _| roots.clone());
    host.send_notification("notifications/roots/list_changed", json!({}));
    host.initialize("test-host", json!({"roots": {"listChanged": true}}));

    let result = host.ask_pair(json!([]), json!({"files": ["a.txt", second_root.join("b.txt")]}));
    assert_eq!(result["meta"]["files_read"], json!([second_root.join("b.txt"), "a.txt"]));

    let result = host.ask_pair(json!([]), json!({"cwd": second_root, "files": ["b.txt"]}));
    assert_eq!(result["meta"]["files_read"], json!(["b.txt"]));
    let directories: Vec<_> =
        test_env.get_received_params("alpha", "session/new").iter().map(|params| params["cwd"].clone()).collect();
    assert_eq!(directories, [json!(first_root), json!(second_root)]);
    assert!(first_root.join(".acp_bridge/config.toml").exists());
    assert!(!test_env.project.join(".acp_bridge").exists());
}

#[test]
fn linked_worktree_is_accepted_as_cwd_and_a_forged_one_is_rejected() {
    let test_env = TestEnvironment::new();
    let worktree = test_env.root.join("feature");
    let forged = test_env.root.join("forged");
    test_env.run_git(&["worktree", "add", "-q", worktree.to_str().unwrap()]);
    test_env.write_file(worktree.join("only-here.txt"), "x");
    test_env.write_file(forged.join(".git"), test_env.read_file(worktree.join(".git")));
    let host = test_env.start_host();

    let result = host.ask_pair(json!([]), json!({"cwd": worktree.join("src"), "files": ["only-here.txt"]}));
    assert_eq!(result["meta"]["files_read"], json!(["only-here.txt"]));
    assert_eq!(test_env.get_received_params("alpha", "start")[0]["cwd"], json!(worktree.join("src")));
    assert_failure(&host.ask_pair(json!([]), json!({"cwd": forged})), "invalid_argument", "`cwd`");
}

#[test]
fn prompt_arguments_are_inserted_verbatim() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let prompts = host.call_method("prompts/list", json!({}));
    assert_eq!(prompts["prompts"].as_array().unwrap().len(), 8);

    for prompt in prompts["prompts"].as_array().unwrap() {
        let argument = prompt["arguments"][0]["name"].as_str();
        let arguments = json!({argument.unwrap_or("unused"): "keep {this}"});
        let response = host.call_method("prompts/get", json!({"name": prompt["name"], "arguments": arguments}));
        let text = response["messages"][0]["content"]["text"].as_str().unwrap();
        assert_eq!(text.contains("keep {this}"), argument.is_some(), "{text}");
    }

    assert_contains(&host.call_method("prompts/get", json!({"name": "agentbridge"}))["error"], "`goal` is required");
    assert_contains(
        &host.call_method("prompts/get", json!({"name": "agentbridge_review"})),
        "changes: the branch's present work",
    );
}

#[test]
fn log_has_one_line_per_job_and_content_only_in_debug_mode() {
    for is_debug in [false, true] {
        let test_env = TestEnvironment::new()
            .with_env("AGENTBRIDGE_DEBUG", if is_debug { "1" } else { "" })
            .with_env("MY_TOKEN", "t0ken");
        let mut host = test_env.start_host();

        let result = host.ask_pair(json!([[say_opinion("agree")]]), json!({}));
        host.close_and_wait();
        let log = host.read_stderr();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let logged_job_ids: Vec<_> =
            lines.filter(|line| line["level"] == "INFO").map(|line| line["job_id"].clone()).collect();
        assert_eq!(logged_job_ids, [result["job_id"].clone()]);
        assert_eq!(log.contains(POSITION), is_debug);
        assert_eq!(log.contains("never evicts"), is_debug);
        assert!(!log.contains("t0ken"));
    }
}
