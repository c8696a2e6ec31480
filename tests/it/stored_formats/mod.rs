//! Runs the binary on state that release 0.2.0 wrote. `tests/fixtures/README.md` describes the scenarios.

mod checkpoints;
mod jobs;
mod pairs;
mod review;
mod scenario;
