//! Recognizes test files by their paths, for diff budgets, review parts and proofs.
//!
//! A proof is rejected if its fix edits a file that [`is_test_path`] matches. So a narrower rule would accept a weakened
//! test as a fix, and a wider rule would reject real fixes.

const TEST_DIRECTORIES: &[&str] = &["test", "tests", "__tests__", "spec", "specs", "testdata", "__snapshots__"];

/// The words that mark a test in a file stem, as in `cache.test.js` and `test_cache.py`.
const TEST_WORDS: &[&str] = &["test", "tests", "spec"];
/// The words that mark a test runner's configuration in a file stem, as in `jest.config.js`.
const TEST_RUNNER_WORDS: &[&str] = &["conftest", "jest", "vitest", "mocharc"];
const WORD_SEPARATORS: [char; 3] = ['.', '_', '-'];

/// The suffixes that mark a test without a separator, as in `CacheTest.java`.
const CAMEL_CASE_SUFFIXES: &[&str] = &["Test", "Tests"];

/// Whether `path`, which is separated by `/`, is a test, a test's data or a test runner's configuration.
pub fn is_test_path(path: &str) -> bool {
    let stem = get_file_stem(path);
    let mut directories = path.rsplit('/').skip(1);

    directories.any(|directory| TEST_DIRECTORIES.contains(&directory))
        || stem.split(WORD_SEPARATORS).any(|word| TEST_WORDS.contains(&word) || TEST_RUNNER_WORDS.contains(&word))
        || CAMEL_CASE_SUFFIXES.iter().any(|suffix| stem.ends_with(suffix))
}

/// Returns the stem of the file that the test at `path` is named after: `cache` for `tests/test_cache.py`.
pub fn find_tested_stem(path: &str) -> Option<&str> {
    let stem = get_file_stem(path);
    if let Some((first_word, tested_stem)) = stem.split_once(WORD_SEPARATORS)
        && TEST_WORDS.contains(&first_word)
    {
        return Some(tested_stem);
    }
    if let Some((tested_stem, last_word)) = stem.rsplit_once(WORD_SEPARATORS)
        && TEST_WORDS.contains(&last_word)
    {
        return Some(tested_stem);
    }

    CAMEL_CASE_SUFFIXES.iter().find_map(|suffix| stem.strip_suffix(suffix))
}

/// Returns the file name in `path` without its last extension.
pub fn get_file_stem(path: &str) -> &str {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_and_runner_configuration_are_test_paths() {
        for (path, expected_tested_stem) in [
            ("tests/test_cache.py", Some("cache")),
            ("lru_cache_test.go", Some("lru_cache")),
            ("src/cache.spec.ts", Some("cache")),
            ("src/cache-test.js", Some("cache")),
            ("src/CacheTests.cs", Some("Cache")),
            ("src/__tests__/cache.js", None),
            ("src/tests.rs", None),
            ("conftest.py", None),
            ("jest.config.js", None),
            (".mocharc.json", None),
        ] {
            assert!(is_test_path(path), "{path}");
            assert_eq!(find_tested_stem(path), expected_tested_stem, "{path}");
        }
    }

    #[test]
    fn source_with_a_similar_name_is_not_a_test_path() {
        for path in ["src/latest.py", "src/fixtures/loader.py", "test-runner/src/main.rs", "app.spec", "bin/test.d/run"]
        {
            assert!(!is_test_path(path), "{path}");
            assert_eq!(find_tested_stem(path), None, "{path}");
        }
    }
}
