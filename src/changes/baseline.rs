//! The recorded state of the project at the start of one stage of a job.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::JobStage;
use super::outside_project::OutsideProjectListing;
use super::snapshot::ProjectSnapshot;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StageBaseline {
    pub stage: JobStage,
    /// Only in format 1: the name of the pack, shared between jobs, that holds the contents.
    pub shared_pack: Option<String>,
    #[serde(rename = "private")]
    pub private_copy: Option<PrivateCopyPaths>,
    pub snapshot: Arc<ProjectSnapshot>,
    #[serde(rename = "surroundings")]
    pub outside_project: Option<OutsideProjectListing>,
}

/// The location of an isolated job's private copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateCopyPaths {
    #[serde(rename = "top")]
    pub work_tree_root: PathBuf,
    /// The project's directory, at or below `work_tree_root`.
    #[serde(rename = "root")]
    pub project_root: PathBuf,
}
