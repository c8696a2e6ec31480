//! Errors name their cause and fix, and none is discarded. One module for each area of the source.

mod acp;
mod agents;
mod changes;
mod cli;
mod git;
mod mcp;
mod review;
mod worker;
