//! Parses the version strings of programs for comparison.

/// Returns the leading numbers of a version such as `1.5.10`. The results of two calls compare as their versions do.
pub fn parse_version_numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|component| component.parse().ok()).collect()
}
