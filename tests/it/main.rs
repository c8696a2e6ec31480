//! Integration tests. They drive the real binary through its stdio, with scripted fake programs and a cleared
//! environment.

mod agent_errors;
mod agent_faults;
mod command_line;
mod confinement;
mod consent;
mod context;
mod errors;
mod job_control;
mod job_inspection;
mod jobs;
mod layers;
#[cfg(target_os = "linux")]
mod os_layer;
mod output_snapshots;
mod pairs;
mod panels;
mod prestart;
mod processes;
mod project;
mod protocol;
mod read_only;
mod review;
mod sessions;
mod settings;
mod setup;
mod sign_in;
mod soak;
mod stored_formats;
mod stored_records;
mod subject;
mod support;
mod workers;
