//! Decodes checkpoint records of format 1.
//!
//! Fields are stored by position. Each nested type still starts with its format 1 fields and variants.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::baseline::{PrivateCopyPaths, StageBaseline};
use super::change::{AttributedChange, Attribution, ChangeSet, JobStage, SnapshotEntry};
use super::outside_project::OutsideProjectListing;
use super::snapshot::{HeadState, ProjectSnapshot};
use crate::base::timestamp::TimestampNanos;
use crate::project::repo_path::RepoPath;

const FORMAT_HEADER: &[u8] = b"acp-bridge checkpoint 1\n";

#[derive(Deserialize)]
struct BaselineV1 {
    shared_pack: String,
    private_copy: Option<PrivateCopyPaths>,
    started_at: TimestampNanos,
    head: HeadState,
    files: Vec<SnapshotEntry>,
    directories: Vec<RepoPath>,
    skipped_directories: Vec<RepoPath>,
    outside_project: Option<OutsideProjectListing>,
}

#[derive(Deserialize)]
struct OutcomeV1 {
    shared_pack: String,
    files: Vec<AttributedChange>,
    outside_project: Vec<(String, Attribution)>,
    rejected_paths: Vec<String>,
    warnings: Vec<String>,
}

/// Returns `None` if `bytes` is not a valid record of format 1.
fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(FORMAT_HEADER)?).ok()
}

pub fn decode_baseline(bytes: &[u8]) -> Option<StageBaseline> {
    let record: BaselineV1 = decode_record(bytes)?;
    let snapshot = ProjectSnapshot {
        started_at: record.started_at,
        head: record.head,
        files: record.files,
        directories: record.directories.into_iter().sorted().map(|path| (path, None)).collect(),
        skipped_directories: record.skipped_directories,
        protected_paths: Vec::new(),
    };
    Some(StageBaseline {
        stage: JobStage::Worker,
        shared_pack: Some(record.shared_pack),
        private_copy: record.private_copy,
        snapshot: Arc::new(snapshot),
        outside_project: record.outside_project,
    })
}

pub fn decode_outcome(bytes: &[u8]) -> Option<ChangeSet> {
    let OutcomeV1 { shared_pack, files, outside_project, rejected_paths, warnings } = decode_record(bytes)?;
    Some(ChangeSet {
        shared_pack: Some(shared_pack),
        files,
        outside_project,
        rejected_paths,
        warnings,
        ..ChangeSet::default()
    })
}
