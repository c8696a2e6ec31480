//! Decides whether two findings describe the same defect. A wrong merge can hide a bug, so the thresholds are strict.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::line_map::LineRange;
use crate::base::text::take_first_chars;

/// Quotes at most this many lines apart count as the same location.
const MAX_DISTANCE_LINES: usize = 3;
/// A finding states its defect first. The rest is advice, which is often similar for different defects.
const MAX_STEMS: usize = 26;
/// The threshold for two findings' stem sets. docs/performance.md has measurements of what it merges.
const MIN_COSINE_SIMILARITY: f64 = 0.34;
/// Two short findings can share fewer stems by chance and still have a high cosine.
const MIN_SHARED_STEMS: usize = 3;
/// Above this the sets are equal, and [`MIN_SHARED_STEMS`] does not apply.
const EQUAL_SETS_COSINE: f64 = 0.99;
/// From Hiragana to the CJK Unified Ideographs.
const CJK_CHARS: RangeInclusive<char> = '\u{3040}'..='\u{9fff}';
const MIN_STEM_BYTES: usize = 3;
const WORD_SUFFIXES: &[&str] = &["ations", "ation", "ing", "ed", "es", "ly", "s", "e"];
const MAX_STEM_CHARS: usize = 6;
const STOP_WORDS: &str = "about after all also an and any are as at be because been before being both but by can \
    cannot could did do does doing each eg either etc for from had has have here how however ie if in instead into is \
    it its may might more must no not now of on only or other our rather same should since so some still such than that \
    the their them then there these they this those through to via was we were what when where whether which while \
    will with within without would you your";

pub fn is_same_location(left: &LineRange, right: &LineRange) -> bool {
    *left.start() <= right.end().saturating_add(MAX_DISTANCE_LINES)
        && *right.start() <= left.end().saturating_add(MAX_DISTANCE_LINES)
}

/// The first [`MAX_STEMS`] distinct word stems of a finding. Identifiers are not stemmed.
pub struct StemSet(HashSet<String>);

impl StemSet {
    pub fn from_text(title: &str, body: &str) -> Self {
        let words = title.split(is_word_separator).chain(body.split(is_word_separator));

        let mut stems = HashSet::new();
        for stem in words.flat_map(extract_stems) {
            stems.insert(stem);
            if stems.len() == MAX_STEMS {
                break;
            }
        }
        Self(stems)
    }

    /// Returns the cosine similarity of the two sets, or `None` if they do not describe the same defect.
    pub fn compute_similarity(&self, other: &Self) -> Option<f64> {
        // Two instances of one mistake have the same description, and differ only in their numbers.
        let numbers = self.collect_numbers();
        let other_numbers = other.collect_numbers();
        if !numbers.is_empty() && !other_numbers.is_empty() && numbers != other_numbers {
            return None;
        }

        let shared_count = self.0.intersection(&other.0).count();
        let cosine = shared_count as f64 / ((self.0.len() * other.0.len()) as f64).sqrt();
        let is_significant = shared_count >= MIN_SHARED_STEMS || cosine > EQUAL_SETS_COSINE;
        (cosine >= MIN_COSINE_SIMILARITY && is_significant).then_some(cosine)
    }

    fn collect_numbers(&self) -> HashSet<&String> {
        self.0.iter().filter(|stem| stem.bytes().all(|byte| byte.is_ascii_digit())).collect()
    }
}

fn is_word_separator(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// Whether `word` is in snake case or camel case.
fn is_identifier(word: &str) -> bool {
    word.contains('_') || word.chars().tuple_windows().any(|(left, right)| left.is_lowercase() && right.is_uppercase())
}

fn extract_stems(word: &str) -> Vec<String> {
    let lowercase_word = word.to_lowercase();
    if is_identifier(word) {
        return vec![lowercase_word];
    }

    // Chinese and Japanese have no spaces between words, so character bigrams serve as stems.
    if word.chars().any(|character| CJK_CHARS.contains(&character)) {
        return word.chars().tuple_windows().map(|(left, right)| String::from_iter([left, right])).collect();
    }

    if word.chars().count() < 2 || STOP_WORDS.split(' ').any(|stop_word| stop_word == lowercase_word) {
        return Vec::new();
    }

    let stem = WORD_SUFFIXES
        .iter()
        .filter_map(|suffix| lowercase_word.strip_suffix(suffix))
        .find(|stem| stem.len() >= MIN_STEM_BYTES)
        .unwrap_or(&lowercase_word);
    vec![take_first_chars(stem, MAX_STEM_CHARS).to_owned()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paraphrases_are_similar_and_different_defects_are_not() {
        let key_error = "get() raises KeyError when the key is missing from CACHE";
        for (left, right, is_duplicate) in [
            (key_error, "A missing key makes `get` raise a KeyError instead of returning None", true),
            (key_error, "CACHE is read without the lock, so a concurrent writer can corrupt it", false),
            (
                "Retries never stop: max_retries is not decremented",
                "The loop retries for ever, as max_retries is never decremented",
                true,
            ),
            ("The user's name reaches the SQL query unescaped", "The query has no LIMIT and loads every user", false),
            ("The read timeout fell from 30 to 10 seconds", "The write timeout fell from 60 to 10 seconds", false),
            ("The read timeout fell from 30 to 10 seconds", "The read timeout fell by many seconds", true),
            ("Missing check", "Missing test", false),
            ("Off by one", "Off by one", true),
            ("", "", false),
            ("缓存未命中时会抛出异常", "缓存未命中会抛出异常而不是返回空", true),
            ("缓存未命中时会抛出异常", "读取时没有加锁", false),
        ] {
            let similarity = StemSet::from_text(left, "").compute_similarity(&StemSet::from_text(right, ""));
            assert_eq!(similarity.is_some(), is_duplicate, "{left} / {right}");
        }
    }

    #[test]
    fn overlapping_or_nearby_ranges_are_the_same_location() {
        assert!(is_same_location(&(10..=12), &(15..=15)));
        assert!(is_same_location(&(1..=40), &(20..=20)));
        assert!(!is_same_location(&(10..=12), &(16..=16)));
        assert!(!is_same_location(&(usize::MAX..=usize::MAX), &(1..=1)));
    }
}
