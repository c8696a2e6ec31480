//! A fake `agy`, modelled on Google's changelog and on user reports.
//!
//! Profile keys: `version`, `signed_out` and `forgets` (no conversation can be resumed).
//!
//! Additional steps: `say`, `edit` (a write that obeys the permission settings), `end` (`timeout`, `quota`, `denied` or
//! `error`) and `then` (`hang` or `crash` after printing the result).

use std::process::exit;

use serde_json::{Value, json};

use super::{FakeProgram, block_forever, exit_with_error, read_stdin, reject_unknown_step};

type Version = [u32; 3];

/// Each option with the version that introduced it.
const FLAGS: [(&str, Version); 11] = [
    ("-p", [1, 0, 0]),
    ("--print", [1, 0, 0]),
    ("--print-timeout", [1, 0, 0]),
    ("--model", [1, 0, 0]),
    ("--mode", [1, 1, 0]),
    ("--add-dir", [1, 0, 0]),
    ("--conversation", [1, 0, 0]),
    ("--effort", [1, 1, 5]),
    ("--output-format", [1, 1, 8]),
    ("--input-format", [1, 1, 15]),
    ("--settings", [1, 4, 10]),
];

/// The ID and display label of each model.
const MODELS: [(&str, &str); 6] = [
    ("gemini-3.7-flash-low", "Gemini 3.7 Flash (Low)"),
    ("gemini-3.7-flash-high", "Gemini 3.7 Flash (High)"),
    ("gemini-3.8-flash-low", "Gemini 3.8 Flash (Low)"),
    ("gemini-3.8-flash-medium", "Gemini 3.8 Flash (Medium)"),
    ("gemini-4-neon-xhigh", "Gemini 4 Neon (Extra High)"),
    ("claude-opus-5-5-high", "Claude Opus 5.5 (High)"),
];

pub fn run_command(fake: &FakeProgram) {
    let version_text = fake.profile["version"].as_str().unwrap_or("1.5.12");
    let version = parse_version(version_text);
    let supported_flags = list_supported_flags(version);

    if fake.args.len() > 1 {
        if let Some(flag) = fake.args.iter().step_by(2).find(|arg| !supported_flags.contains(&arg.as_str())) {
            exit_with_error(2, &format!("flags provided but not defined: {flag}"));
        }
        return run_turn(fake, version);
    }

    fake.log_invocation(None);
    match fake.args[0].as_str() {
        "--version" => println!("{version_text}"),
        "--help" => {
            for flag in supported_flags {
                eprintln!("  {flag}\tSee also --settings");
            }
        }
        _ if fake.is_enabled("signed_out") => exit_with_error(1, "Please sign in to view available models"),
        _ => print_models(version),
    }
}

fn parse_version(text: &str) -> Version {
    let components: Vec<_> = text.split('.').map(|component| component.parse().unwrap()).collect();
    components.try_into().unwrap()
}

fn list_supported_flags(version: Version) -> Vec<&'static str> {
    FLAGS.iter().filter(|(_, min_version)| *min_version <= version).map(|(flag, _)| *flag).collect()
}

fn print_models(version: Version) {
    if version == [1, 1, 11] {
        println!("Fetching available models...");
    }

    for (id, label) in MODELS {
        if version < [1, 1, 5] {
            println!("{label}");
        } else if version < [1, 1, 11] {
            println!("{id}");
        } else {
            println!("{id}\t{label}");
        }
    }
}

/// Reads the prompt from stdin, from `-p`, or from the file under `--add-dir` that the text of `-p` names.
fn read_prompt(fake: &FakeProgram) -> String {
    let Some(prompt) = fake.get_option_value("-p") else {
        let message: Value = serde_json::from_str(&read_stdin()).unwrap();
        return message["message"]["content"].as_str().unwrap().into();
    };

    if let Some(directory) = fake.get_option_value("--add-dir")
        && let Some(path) = prompt.split(' ').find(|token| token.starts_with(directory))
        && let Ok(content) = std::fs::read_to_string(path.trim_end_matches('.'))
    {
        return content;
    }
    prompt.into()
}

fn run_turn(fake: &FakeProgram, version: Version) {
    let prompt = read_prompt(fake);
    fake.log_invocation(Some(&prompt));
    let model = fake.get_option_value("--model").unwrap();
    assert!(
        MODELS.iter().any(|(conversation_id, label)| [conversation_id, label].contains(&&model)),
        "invalid model selection"
    );

    let is_json = fake.get_option_value("--output-format").is_some();
    let resumed_id = fake.get_option_value("--conversation").filter(|_| !fake.is_enabled("forgets"));
    let conversation_id = resumed_id.map_or_else(|| format!("conversation-{}", std::process::id()), str::to_owned);
    if is_json {
        println!("{}", json!({"event": "init", "conversation_id": conversation_id, "init": {"model": model}}));
    }

    let usage = json!({"input_tokens": 900, "output_tokens": 40});
    let mut result =
        json!({"conversation_id": conversation_id, "status": "SUCCESS", "response": "Done.\n", "usage": usage});
    let mut exit_code = 0;
    let mut exit_behaviour = Value::Null;
    fake.run_script(&prompt, |name, value| match name {
        "say" => result["response"] = value.clone(),
        // Only the permission settings prevent a write. Plan mode does not.
        "edit" if fake.get_option_value("--settings").is_some_and(|rules| rules.contains("write_file(*)")) => {}
        "edit" => std::fs::write(value.as_str().unwrap(), "edited\n").unwrap(),
        "end" => exit_code = report_failure(value.as_str().unwrap(), version, &mut result),
        "then" => exit_behaviour = value.clone(),
        _ => reject_unknown_step(name, value),
    });

    if is_json {
        println!("{}", json!({"event": "result", "result": result}));
    } else if let Some(error) = result["error"].as_str() {
        eprintln!("error: {error}");
    } else {
        print!("{}", result["response"].as_str().unwrap());
    }

    match exit_behaviour.as_str() {
        Some("hang") => block_forever(),
        Some(_) => exit(9),
        None => exit(exit_code),
    }
}

/// Marks `result` as failed with `text`, and returns `exit_code`.
fn set_error(result: &mut Value, text: &str, exit_code: i32) -> i32 {
    result["status"] = "ERROR".into();
    result["error"] = text.into();
    exit_code
}

fn print_timeout_notice() {
    eprintln!("[agy] print timeout after 5m0s")
}

/// Reports a failure of `kind` in `result` and on stderr, as `version` does. Returns the exit code.
fn report_failure(kind: &str, version: Version, result: &mut Value) -> i32 {
    match kind {
        "timeout" if version < [1, 1, 28] => set_error(result, "timeout waiting for response", 1),
        "timeout" => {
            print_timeout_notice();
            let exit_code = if version >= [1, 5, 0] { set_error(result, "DEADLINE_EXCEEDED", 3) } else { 0 };
            if version >= [1, 4, 11] {
                result["finished_reason"] = "print_timeout".into();
            }
            exit_code
        }
        "quota" if version == [1, 2, 2] => {
            print_timeout_notice();
            set_error(result, "Individual quota reached", 0)
        }
        "quota" => {
            set_error(result, "Individual quota reached. Resets in 3h2m1s", if version < [1, 2, 6] { 1 } else { 3 })
        }
        "denied" => {
            eprintln!("jetski: no output produced, a tool was auto-denied");
            if version >= [1, 1, 27] {
                result["denied_actions"] = json!([{"action": "command", "display_name": "RunCommand"}]);
            }
            0
        }
        _ => set_error(result, "the stream was dropped", if version < [1, 2, 6] { 1 } else { 3 }),
    }
}
