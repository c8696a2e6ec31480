//! Parses a pair's opinion from its answer. Malformed JSON is tolerated, but an ambiguous stance is never guessed.

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::answer::structured::{
    StructuredAnswer, flatten_to_text, get_field, iter_items, normalize_keyword, parse_evidence,
};
use crate::report::pair::{PairOpinion, ParseStatus, QuoteEvidence, Stance};

const CODE_FENCE: &str = "```";

impl StructuredAnswer for PairOpinion {
    const MARKER_KEY: &str = "stance";
    const FORMAT_INSTRUCTIONS: &str = include_str!("../../config/prompts/opinion.md");

    fn is_answer_object(object: &Map<String, Value>, is_whole_answer: bool) -> bool {
        let has_other_fields = !get_field(object, &["summary", "concerns", "recommendation", "agreements"]).is_null();
        // The template in the prompt lists the possible stances, separated by `|`.
        let is_template_echo =
            get_field(object, &[Self::MARKER_KEY]).as_str().is_some_and(|stance| stance.contains('|'));

        (has_other_fields || is_whole_answer) && !is_template_echo
    }

    fn from_object(object: &Map<String, Value>) -> Option<Self> {
        let stance = parse_stance(get_field(object, &[Self::MARKER_KEY]))?;
        Some(Self::from_stance_and_fields(stance, object))
    }

    fn is_equivalent_to(&self, other: &Self) -> bool {
        self.stance == other.stance
    }
}

impl PairOpinion {
    pub fn from_unparsed_answer(raw_answer: String) -> Self {
        Self {
            summary: "The pair gave no opinion that could be read. See raw_answer.".into(),
            parse_status: ParseStatus::Fallback,
            raw_answer: Some(raw_answer),
            ..Self::from_stance_and_fields(Stance::InsufficientInfo, &Map::new())
        }
    }

    /// Returns `answer` without its opinion object and any code fence around that object.
    pub fn extract_surrounding_text(answer: &str) -> String {
        let Some((_, opinion_range)) = Self::extract_from(answer) else { return answer.to_owned() };
        let mut before = answer[..opinion_range.start].trim_end();
        let mut after = answer[opinion_range.end..].trim_start();

        if let Some((before_fence, language)) = before.rsplit_once(CODE_FENCE)
            && language.chars().all(char::is_alphanumeric)
            && let Some(after_fence) = after.strip_prefix(CODE_FENCE)
        {
            before = before_fence;
            after = after_fence;
        }
        format!("{}\n\n{}", before.trim_end(), after.trim_start()).trim().to_owned()
    }

    fn from_stance_and_fields(stance: Stance, object: &Map<String, Value>) -> Self {
        Self {
            stance,
            summary: get_text_list(object, &["summary"]).join(" "),
            agreements: get_text_list(object, &["agreements"]),
            concerns: get_text_list(object, &["concerns"]),
            recommendation: get_text_list(object, &["recommendation", "recommendations"]).join(" "),
            follow_up_questions: get_text_list(object, &["followupquestions", "followups", "questions"]),
            evidence: collect_evidence(object),
            parse_status: ParseStatus::Parsed,
            raw_answer: None,
        }
    }
}

fn get_text_list(object: &Map<String, Value>, field_names: &[&str]) -> Vec<String> {
    iter_items(get_field(object, field_names)).filter_map(flatten_to_text).collect()
}

/// Collects the top-level `evidence` and the evidence that models often nest inside a concern.
fn collect_evidence(object: &Map<String, Value>) -> Vec<QuoteEvidence> {
    let mut evidence: Vec<_> =
        iter_items(get_field(object, &["evidence"])).filter_map(|item| parse_evidence(item, None)).collect();

    // Concerns without text are skipped, so that `index` is an index into `PairOpinion::concerns`.
    let concerns = iter_items(get_field(object, &["concerns"])).filter(|concern| flatten_to_text(concern).is_some());
    for (index, concern) in concerns.enumerate() {
        let Some(concern) = concern.as_object() else { continue };
        let nested_items = iter_items(get_field(concern, &["evidence"]));
        evidence.extend(nested_items.filter_map(|item| parse_evidence(item, Some(index))));
    }
    evidence
}

fn parse_stance(value: &Value) -> Option<Stance> {
    let keyword = iter_items(value).exactly_one().ok()?.as_str()?;
    match normalize_keyword(keyword).as_str() {
        "agree" | "agreed" | "agrees" | "stronglyagree" => Some(Stance::Agree),
        "disagree" | "disagreed" | "disagrees" | "stronglydisagree" => Some(Stance::Disagree),
        "partial" | "partially" | "partiallyagree" | "partlyagree" | "partialagree" | "partialagreement" => {
            Some(Stance::Partial)
        }
        "insufficientinfo" | "insufficientinformation" | "insufficient" => Some(Stance::InsufficientInfo),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::report::pair::QuoteEvidence;

    fn extract_stance(answer: &str) -> Option<Stance> {
        PairOpinion::extract_from(answer).map(|(opinion, _)| opinion.stance)
    }

    #[test]
    fn malformed_but_unambiguous_answer_is_parsed() {
        for answer in [
            "Here:\n```json\n{\"stance\": \"partial\", \"summary\": \"s\",}\n```\nThanks {sic",
            "{'Stance': 'Partially agree.', 'Summary': 'it's s', 'concerns': None}",
            "{stance: partial, // why\n summary: \"two\nlines\"\n concerns: \"one\"}",
            "{“stance”: “PARTIAL”, “summary”: “s”}",
            r#"{"stance": ["partial"], "summary": "the "cache" and \d+ \ud83d\ude00"}"#,
            r#"fn f() { if x { {"opinion": {"stance": "partial", "summary": "s"}} and {"stance": "agree"}"#,
            r#"{"stance": "agree", "summary": "draft"} No: ```{"stance": "partial", "summary": "s"}```"#,
            r#"{"stance": "partial", "summary": "draft"} {"stance": "Partial", "summary": "s"} {"a": 1}"#,
            r#"{"stance": "partial", "summary": "s"} as in {"stance": "agree | disagree", "summary": "…"}"#,
            r#"The "distance": 3 matters. {"stance":"partial","summary":"s"} So does the "instance": 4"#,
            r#" {"stance": "partial"} "#,
            "```json\n{\"stance\": \"partial\"}\n```",
            r#"{"stance": "partial" "summary": "a 5" disk" "concerns": ["uses "a", "b" and row["id"]"]}"#,
            r#"{"stance": "partial", "concerns": [{"quote": "x = {"stance": "agree", "summary": "s"}"}]}"#,
        ] {
            assert_eq!(extract_stance(answer), Some(Stance::Partial), "{answer}");
        }
    }

    #[test]
    fn ambiguous_answer_has_no_stance() {
        for answer in [
            "I agree.",
            r#"{"summary": "I agree"}"#,
            r#"{"stance": "not agree", "summary": "s"}"#,
            r#"{"stance": "agree?", "summary": "s"}"#,
            r#"{"stance": ["agree", "disagree"], "summary": "s"}"#,
            r#"{"stance": "agree", "stance": "disagree", "summary": "s"}"#,
            r#"{"stance": "agree", "summary": "cut o"#,
            r#"The fixture has {"stance": "agree"} in it."#,
            r#"{"stance": "agree", "summary": "quoted"} Mine: {"stance": "disagree", "summary": "cut o"#,
            r#"{"stance": "agree", "summary": "quoted"} Mine: {"stance": "maybe", "summary": "s"}"#,
            r#"{"stance": "agree", "summary": "quoted"} Mine: {Stance : "disagree", summary: "cut o"#,
            r#"{"stance": "disagree", "summary": "s"} The other wrote {"stance": "agree", "summary": "s"}, wrongly."#,
            r#"{"stance": "disagree", "evidence": [{"quote": "x = {"stance": "agree", "summary": "s"}", "#,
            r#"{"stance": "agree", "Stance": "disagree", "summary": "s"}"#,
            PairOpinion::FORMAT_INSTRUCTIONS,
        ] {
            assert_eq!(extract_stance(answer), None, "{answer}");
        }
    }

    #[test]
    fn concerns_written_as_objects_keep_their_text_and_evidence() {
        let concern =
            json!({"issue": "It grows.", "disproof": "A bound.", "evidence": {"file": "a.py:7", "quote": "x"}});
        let (opinion, _) =
            PairOpinion::extract_from(&json!({"stance": "agree", "concerns": [concern]}).to_string()).unwrap();
        assert_eq!(opinion.concerns, ["It grows.; disproof: A bound."]);
        assert_eq!(opinion.evidence, [QuoteEvidence::new_unchecked("a.py".into(), Some(7), "x".into(), Some(0))]);
    }

    #[test]
    fn evidence_location_is_parsed_in_each_notation() {
        let evidence = json!(["a.py:7: x", {"path": "`a.py#L7`", "quote": "x"}, "See the cache."]);
        let concerns = json!(["Slow.", {"issue": "It grows.", "evidence": evidence}]);
        let (opinion, _) =
            PairOpinion::extract_from(&json!({"stance": "agree", "concerns": concerns}).to_string()).unwrap();
        assert_eq!(
            opinion.evidence,
            vec![QuoteEvidence::new_unchecked("a.py".into(), Some(7), "x".into(), Some(1)); 2]
        );
    }

    #[test]
    fn opinion_is_found_after_many_unmatched_braces() {
        for prefix in ["{", "{\"a\":", "{\"a\":[", "{\"", "{ x"] {
            let answer = prefix.repeat(20_000) + "\n\n" + r#"{"stance": "agree", "summary": "s"}"#;
            assert_eq!(extract_stance(&answer), Some(Stance::Agree), "{prefix}");
        }
    }

    const NOISE_PATTERN: &str = r#"([a-z :,\n{}\[\]`'"\\/*“]|```json\n|\{"a": 1\}|한){0,60}"#;

    const STANCES: &[Stance] = &[Stance::Agree, Stance::Disagree, Stance::Partial, Stance::InsufficientInfo];

    proptest! {
        #![proptest_config(crate::base::text::build_seeded_proptest_config(600))]

        #[test]
        fn valid_json_is_parsed_within_any_surrounding_text(
            before in NOISE_PATTERN,
            after in NOISE_PATTERN,
            summary in "\\PC{0,40}",
            concerns in prop::collection::vec("x\\PC{0,20}x", 0..3),
            stance in prop::sample::select(STANCES),
        ) {
            let object = json!({"stance": stance, "summary": summary, "concerns": concerns});
            let (opinion, _) = PairOpinion::extract_from(&format!("{before}\n{object:#}\n{after}")).unwrap();

            prop_assert_eq!(opinion.stance, stance);
            prop_assert_eq!(opinion.summary, summary.trim());
            prop_assert_eq!(opinion.concerns, concerns);
        }

        #[test]
        fn truncated_opinion_is_never_parsed(before in NOISE_PATTERN, prefix_length in 0usize..60) {
            let opinion_json = json!({"stance": "agree", "summary": "The cache is fine.", "concerns": []}).to_string();
            let truncated = &opinion_json[..prefix_length.min(opinion_json.len() - 1)];

            prop_assert_eq!(extract_stance(&format!("{before}{truncated}")), None);
        }
    }
}
