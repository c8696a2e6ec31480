//! A job's write scope: the paths that match `allowed_paths` but not `no_touch`.

use serde::{Deserialize, Serialize};

use crate::base::failure::{Failure, Result};
use crate::project::Project;
use crate::project::patterns::{PathPatterns, split_at_wildcard};

#[derive(Debug, thiserror::Error)]
enum ScopeError {
    #[error("names {path:?}, but a worker may not change the git directory. Remove that path.")]
    GitDirectory { path: String },
}

impl From<ScopeError> for Failure {
    fn from(error: ScopeError) -> Self {
        Self::invalid_argument("allowed_paths", error.to_string())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteScope {
    allowed: PathPatterns,
    no_touch: PathPatterns,
}

impl WriteScope {
    pub fn new(project: &Project, allowed_paths: &[String], no_touch: &[String]) -> Result<Self> {
        let allowed = PathPatterns::new(project, "allowed_paths", allowed_paths)?;
        if let Some(path) = allowed.texts().iter().find(|path| is_in_git_directory(path)) {
            return Err(ScopeError::GitDirectory { path: path.clone() }.into());
        }
        Ok(Self { allowed, no_touch: PathPatterns::new(project, "no_touch", no_touch)? })
    }

    /// Whether the job may change `path`, which is relative to the project.
    pub fn contains(&self, path: &str) -> bool {
        self.allowed.is_match(path) && !self.is_forbidden(path) && !is_in_git_directory(path)
    }

    /// Whether `path` matches `no_touch`.
    pub fn is_forbidden(&self, path: &str) -> bool {
        self.no_touch.is_match(path)
    }

    pub fn allowed_paths(&self) -> &[String] {
        self.allowed.texts()
    }

    pub fn no_touch(&self) -> &[String] {
        self.no_touch.texts()
    }

    /// Yields the part of each pattern that precedes its first wildcard.
    pub(super) fn iter_literal_prefixes(&self) -> impl Iterator<Item = &str> {
        self.allowed.texts().iter().chain(self.no_touch.texts()).map(|pattern| split_at_wildcard(pattern).0)
    }
}

fn is_in_git_directory(path: &str) -> bool {
    path.split('/').any(|component| component.eq_ignore_ascii_case(".git"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::git::fixture::{TestRepository, to_strings};
    use crate::project::patterns::patterns_overlap;

    #[test]
    fn a_scope_contains_its_files_directories_and_globs_except_no_touch() {
        let repo = TestRepository::with_files(&[("real/file", "")]);
        #[cfg(unix)]
        std::os::unix::fs::symlink("real", repo.path("link")).unwrap();
        let absolute_glob = repo.path("lib/*.rs");
        let allowed = ["./src/api/", absolute_glob.to_str().unwrap(), "app/[id]/**", "v[12].txt", "link", "*.md"];
        let scope = WriteScope::new(&repo.project, &to_strings(&allowed), &to_strings(&["src/api/**/*.lock"])).unwrap();
        for path in [
            "src/api",
            "src/api/a/b",
            "lib/a.rs",
            "app/[id]/page.tsx",
            "v1.txt",
            "link",
            #[cfg(unix)]
            "real/x",
            "a.md",
        ] {
            assert!(scope.contains(path), "{path}");
        }
        for path in ["src/api2/a", "src", "lib/deep/a.rs", "src/api/x.lock", "docs/a.md", "src/api/.git/config"] {
            assert!(!scope.contains(path), "{path}");
        }
        assert!(WriteScope::new(&repo.project, &to_strings(&["."]), &[]).unwrap().contains("any/file"));
    }

    #[test]
    fn an_escaping_or_invalid_pattern_fails_with_the_argument_name() {
        let repo = TestRepository::empty();
        #[cfg(unix)]
        std::os::unix::fs::symlink("..", repo.path("up")).unwrap();
        for path in [
            "../x",
            "/elsewhere",
            "/*",
            #[cfg(unix)]
            "up/*",
            #[cfg(unix)]
            "up",
            "*/../../x",
            "{..,a}/x",
            "",
            ".git/hooks",
            "src/{a",
        ] {
            let failure = WriteScope::new(&repo.project, &to_strings(&[path]), &[]).unwrap_err();
            assert!(failure.message.starts_with("`allowed_paths`"), "{path}: {failure}");
        }
    }

    #[test]
    fn disjoint_patterns_do_not_overlap() {
        for (first, second) in [("src/api", "src/api2"), ("src/*.rs", "src/*.md"), ("*.md", "src"), ("a/**", "b/**")] {
            assert!(!patterns_overlap(first, second), "{first} {second}");
        }
    }

    fn generate_path(components: &'static [&str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(components), 1..4).prop_map(|components| components.join("/"))
    }

    const PATTERN_COMPONENTS: &[&str] = &["a", "ab", "b", "*", "a*", "*b", "?", "**", "[ab]", "{a,b}", "{a/b,ab}"];

    proptest! {
        #![proptest_config(crate::base::text::build_seeded_proptest_config(300))]

        #[test]
        fn patterns_that_match_the_same_path_overlap(
            first in generate_path(PATTERN_COMPONENTS),
            second in generate_path(PATTERN_COMPONENTS),
            paths in prop::collection::vec(generate_path(&["a", "ab", "b", "[ab]"]), 30),
        ) {
            let matchers = [&first, &second].map(|pattern| PathPatterns::try_from(vec![pattern.clone()]).unwrap());
            let shared_path = paths.iter().find(|path| matchers.iter().all(|matcher| matcher.is_match(path)));

            let has_overlap = patterns_overlap(&first, &second) && patterns_overlap(&second, &first);
            prop_assert!(shared_path.is_none() || has_overlap, "{shared_path:?}");
        }
    }
}
