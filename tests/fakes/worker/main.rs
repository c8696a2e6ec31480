//! Fakes of `codex`, each documented version of `agy`, a check program, and the programs that `init` runs.
//!
//! The executable's file name selects the fake. Its profile is `$FAKE_WORKER_DIR/NAME.json`, and it logs each
//! invocation to `NAME.jsonl` in that directory. Its script is the `<<[step, …]>>` in its prompt or, for a check, in
//! its arguments. Without one it runs the profile's `steps`. [`FakeProgram::run_steps`] defines the common steps.

mod agy;
mod codex;
mod setup;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::exit;
use std::time::Duration;

use serde_json::{Value, json};

/// One invocation of a fake.
struct FakeProgram {
    args: Vec<String>,
    profile: Value,
    log_path: PathBuf,
}

fn main() {
    let mut args = std::env::args();
    let name = Path::new(&args.next().unwrap()).file_stem().unwrap().to_owned();
    let base_path = PathBuf::from(std::env::var_os("FAKE_WORKER_DIR").unwrap()).join(&name);
    let profile =
        fs::read(base_path.with_extension("json")).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    let fake = FakeProgram { args: args.collect(), profile, log_path: base_path.with_extension("jsonl") };

    match name.to_str() {
        Some("codex") if fake.get_option_value("mcp").is_none() => codex::run_command(&fake),
        Some("agy") => agy::run_command(&fake),
        _ => {
            let script = fake.args.join(" ");
            fake.log_invocation(Some(&script));
            fake.run_script(&script, reject_unknown_step);
            setup::run_command(name.to_str().unwrap(), &fake);
        }
    }
}

fn read_stdin() -> String {
    let mut text = String::new();
    std::io::stdin().read_to_string(&mut text).unwrap();
    text
}

fn exit_with_error(exit_code: i32, message: &str) -> ! {
    eprintln!("{message}");
    exit(exit_code)
}

fn reject_unknown_step(name: &str, _value: &Value) {
    panic!("unknown step {name}");
}

fn block_forever() -> ! {
    loop {
        std::thread::park();
    }
}

impl FakeProgram {
    /// Appends this invocation to the log. `prompt` is `None` for a probe such as `--version`.
    fn log_invocation(&self, prompt: Option<&str>) {
        let env: serde_json::Map<_, _> = std::env::vars().map(|(name, value)| (name, value.into())).collect();
        let entry = json!({"args": self.args, "prompt": prompt, "cwd": std::env::current_dir().unwrap(), "env": env});
        let mut file = File::options().create(true).append(true).open(&self.log_path).unwrap();
        file.write_all(format!("{entry}\n").as_bytes()).unwrap();
    }

    fn get_option_value(&self, flag: &str) -> Option<&str> {
        self.args.iter().skip_while(|arg| *arg != flag).nth(1).map(String::as_str)
    }

    /// Returns whether the profile sets `key` to `true`.
    fn is_enabled(&self, key: &str) -> bool {
        self.profile[key] == true
    }

    /// Runs the script embedded in `prompt`, or else the profile's `steps`.
    fn run_script(&self, prompt: &str, run_custom_step: impl FnMut(&str, &Value)) {
        let steps = match prompt.split_once("<<") {
            // Parses only the first JSON value, because other text follows it.
            Some((_, script)) => serde_json::Deserializer::from_str(script).into_iter().next().unwrap().unwrap(),
            None => self.profile["steps"].clone(),
        };
        Self::run_steps(&steps, run_custom_step);
    }

    /// Runs each of `steps`. `run_custom_step` receives the name and value of those that are specific to one fake.
    fn run_steps(steps: &Value, mut run_custom_step: impl FnMut(&str, &Value)) {
        for step in steps.as_array().into_iter().flatten() {
            let (name, value) = step.as_object().and_then(|step| step.iter().next()).unwrap();
            // `width` repeats the text.
            let text = value.as_str().unwrap_or_default().repeat(step["width"].as_u64().unwrap_or(1) as usize);

            match name.as_str() {
                "write" => {
                    fs::create_dir_all(Path::new(&text).parent().unwrap()).unwrap();
                    fs::write(text, step["text"].as_str().unwrap_or("new\n")).unwrap();
                }
                "remove" => fs::remove_file(text).unwrap(),
                "rename" => fs::rename(value[0].as_str().unwrap(), value[1].as_str().unwrap()).unwrap(),
                "copy" => _ = fs::copy(value[0].as_str().unwrap(), value[1].as_str().unwrap()).unwrap(),
                "run" => {
                    let argv: Vec<String> = serde_json::from_value(value.clone()).unwrap();
                    let output = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
                    assert!(output.status.success(), "{output:?}");
                }
                "await_file" => {
                    while !Path::new(&text).exists() {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                }
                "event" => println!("{value}"),
                "stdout" => println!("{text}"),
                "stderr" => eprintln!("{text}"),
                "exit" => exit(value.as_i64().unwrap() as i32),
                "hang" => block_forever(),
                _ if value.is_string() => run_custom_step(name, &text.into()),
                _ => run_custom_step(name, value),
            }
        }
    }
}
