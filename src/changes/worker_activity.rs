//! Infers whether a worker made a change, from the time of the change and the tool calls that the worker reported.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::timestamp::{self, TimestampNanos};
use crate::job::timeline::{FileEffect, ToolCallSpan, ToolCallState, ToolCallTimeline};
use crate::project::file_stat::FileStat;
use crate::project::resolve_path;

/// The bounds on the time of a change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChangeInterval {
    /// The time of the last scan that found the file unchanged.
    #[serde(rename = "since")]
    pub last_unchanged_at: TimestampNanos,
    /// The last write is in `earliest..=latest`. The range is wide for a deletion, which leaves no timestamp.
    #[serde(rename = "from")]
    pub earliest: TimestampNanos,
    #[serde(rename = "to")]
    pub latest: TimestampNanos,
}

impl ChangeInterval {
    /// The interval of a change that has no timestamp.
    pub fn between(last_unchanged_at: TimestampNanos, latest: TimestampNanos) -> Self {
        Self { last_unchanged_at, earliest: last_unchanged_at, latest }
    }

    /// Returns `None` if `stat.changed_at` cannot be the time of the change: the file was moved with its directory, or
    /// its file system uses another clock.
    pub fn from_stat(stat: FileStat, last_unchanged_at: TimestampNanos) -> Option<Self> {
        let earliest = stat.changed_at;
        let latest = earliest.saturating_add(stat.timestamp_granularity());
        let is_plausible = latest >= last_unchanged_at && earliest <= timestamp::get_current_timestamp();
        is_plausible.then_some(Self { last_unchanged_at, earliest, latest })
    }

    fn overlaps(self, start: TimestampNanos, end: TimestampNanos) -> bool {
        start <= self.latest && self.earliest <= end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeAuthor {
    Worker,
    Ambiguous,
    External,
}

#[derive(Debug, Default)]
pub struct WorkerActivity {
    /// The intervals during which the worker could have written any file.
    command_intervals: Vec<RangeInclusive<TimestampNanos>>,
    edits_by_path: HashMap<PathBuf, Vec<ToolCallSpan>>,
    /// From this time on, a background process of the worker may have been running.
    background_started_at: Option<TimestampNanos>,
}

impl WorkerActivity {
    /// After `known_until`, or at all times if `timeline` is empty, the worker may have written any file.
    pub fn new(timeline: &ToolCallTimeline, known_until: Option<TimestampNanos>) -> Self {
        let mut activity = Self::default();
        let unknown_from = if timeline.spans().next().is_none() { Some(0) } else { known_until };
        activity.command_intervals.extend(unknown_from.map(|start| start..=TimestampNanos::MAX));

        for span in timeline.spans() {
            let may_write_any_file = match &span.effect {
                FileEffect::None => false,
                FileEffect::Command | FileEffect::Background => true,
                FileEffect::Edit(paths) => {
                    for path in paths.iter().filter_map(|path| resolve_path(path)) {
                        activity.edits_by_path.entry(path).or_default().push(span.clone());
                    }
                    // A move may report only its source path, so its destination is unknown.
                    span.state == ToolCallState::Done && paths.iter().any(|path| !path.is_file())
                }
            };
            if may_write_any_file {
                activity.command_intervals.push(span.started_at..=span.ended_at);
            }
        }

        activity.background_started_at =
            timeline.spans().filter(|span| span.effect == FileEffect::Background).map(|span| span.started_at).min();
        activity
    }

    /// `is_last_change` is true if the file at `path` did not change again after `interval`.
    pub fn infer_author(&self, path: &Path, interval: ChangeInterval, is_last_change: bool) -> ChangeAuthor {
        let edits = self.edits_by_path.get(path).map_or(&[][..], Vec::as_slice);
        if self.command_intervals.iter().any(|command| interval.overlaps(*command.start(), *command.end()))
            || edits.iter().any(|edit| interval.overlaps(edit.started_at, edit.ended_at))
        {
            return ChangeAuthor::Worker;
        }

        // A completed edit after the file's last change must have been reported late.
        let mut completed_edits = edits.iter().filter(|edit| edit.state == ToolCallState::Done);
        if is_last_change && completed_edits.clone().any(|edit| edit.started_at > interval.latest) {
            return ChangeAuthor::Worker;
        }

        // Another author may have overwritten the worker's edit before a rescan observed it.
        let has_unobserved_edit =
            completed_edits.any(|edit| (interval.last_unchanged_at..interval.earliest).contains(&edit.ended_at));
        let has_background_process = self.background_started_at.is_some_and(|started_at| started_at <= interval.latest);
        if has_unobserved_edit || has_background_process { ChangeAuthor::Ambiguous } else { ChangeAuthor::External }
    }
}
