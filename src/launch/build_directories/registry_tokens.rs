//! Removes credentials from the text of a package manager's config file.

use std::iter::Peekable;

use toml::{Table, Value};

const SECRET_KEY_SUBSTRINGS: &[&str] = &["token", "passw", "passphrase", "secret", "_auth", "authident"];
const SECRET_KEY_SUFFIXES: &[&str] = &["key", "pass", "pwd", "pat", "credentials"];

/// A path pattern that contains one of these names a TOML file.
const TOML_PATH_MARKERS: &[&str] = &[".toml", "UV_", "CARGO_"];
const CDATA_START: &str = "<![CDATA[";
const CDATA_END: &str = "]]>";

/// Returns `text` without its credentials. `path_pattern` determines the file format. Outside TOML, a value is emptied
/// rather than removed, since a Gradle build fails on a missing property.
pub fn strip_tokens(path_pattern: &str, text: &str) -> String {
    let text = strip_url_credentials(text);
    if path_pattern.ends_with(".xml") {
        return strip_xml_tokens(&text);
    }

    if TOML_PATH_MARKERS.iter().any(|marker| path_pattern.contains(marker))
        && let Ok(original_table) = text.parse::<Table>()
    {
        let mut table = original_table.clone();
        strip_toml_table(&mut table);
        if table != original_table {
            return table.to_string();
        }
    }
    strip_key_value_tokens(&text)
}

fn is_secret_setting(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let value = value.trim().trim_matches(['"', '\'']);

    let is_secret_key = SECRET_KEY_SUBSTRINGS.iter().any(|substring| key.contains(substring))
        || SECRET_KEY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix));
    // A `-` may introduce a default value, as in `${TOKEN:-secret}`.
    let is_variable_reference = value.starts_with("${") && value.ends_with('}') && !value.contains('-');
    is_secret_key && !key.ends_with("registry") && !is_variable_reference && !matches!(value, "" | "true" | "false")
}

/// Removes `user:password@` from each URL. An SSH URL keeps a user name that has no password.
fn strip_url_credentials(text: &str) -> String {
    let mut segments = text.split("://");
    let mut stripped = segments.next().unwrap_or_default().to_owned();

    for segment in segments {
        let authority = segment.split(['/', '"', '<', ' ', '\n']).next().unwrap_or_default();
        let host_start = match authority.rsplit_once('@') {
            Some((user_info, _)) if !stripped.ends_with("ssh") || user_info.contains(':') => user_info.len() + 1,
            _ => 0,
        };
        stripped += "://";
        stripped += &segment[host_start..];
    }
    stripped
}

fn strip_toml_table(table: &mut Table) {
    table.retain(|key, value| !value.as_str().is_some_and(|text| is_secret_setting(key, text)));
    for (_, value) in table.iter_mut() {
        strip_toml_value(value);
    }
}

fn strip_toml_value(value: &mut Value) {
    match value {
        Value::Table(table) => strip_toml_table(table),
        Value::Array(values) => values.iter_mut().for_each(strip_toml_value),
        _ => {}
    }
}

/// Handles `key=value`, `key: value` and `key "value"` lines, including those that are commented out.
fn strip_key_value_tokens(text: &str) -> String {
    let mut stripped = String::new();
    let mut lines = text.split_inclusive('\n').peekable();

    while let Some(line) = lines.next() {
        let unprefixed_line = line.trim_start_matches([' ', '\t', '#', ';']);
        let key_length = unprefixed_line.find(['=', ' ', '\t']).or(unprefixed_line.find(':'));
        let (key, after_key) = unprefixed_line.split_at(key_length.unwrap_or(unprefixed_line.len()));
        let through_key = &line[..line.len() - after_key.len()];
        let value = after_key.trim_start_matches([' ', '\t', '=', ':']);

        if after_key.contains('{') && (after_key.contains("npmAuthToken") || after_key.contains("npmAuthIdent")) {
            // The value is an inline YAML mapping that holds a token.
            stripped += &format!("{through_key} {{}}\n");
        } else if is_secret_setting(key.trim_matches(['"', '\'', ':']), value) {
            let is_assignment = after_key.trim_start().starts_with(['=', ':']);
            stripped += through_key;
            stripped += if is_assignment { "=\n" } else { " \"\"\n" };
            skip_continuation_lines(&mut lines, line, (!is_assignment).then(|| count_indent_bytes(line)));
        } else {
            stripped += line;
        }
    }
    stripped
}

/// Consumes the lines that continue the value on `line`: each one after a trailing backslash, and each one of a YAML
/// block, which is indented by more than `key_indent`.
fn skip_continuation_lines<'a>(
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
    mut line: &'a str,
    key_indent: Option<usize>,
) {
    while let Some(next_line) = lines.next_if(|next_line| {
        line.trim_end().ends_with('\\') || key_indent.is_some_and(|indent| count_indent_bytes(next_line) > indent)
    }) {
        line = next_line;
    }
}

fn count_indent_bytes(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Maven stores a token as a `password`, as a property, or as the `value` of an HTTP header under `servers`.
fn strip_xml_tokens(text: &str) -> String {
    let mut stripped = String::new();
    let mut remaining = text;
    let mut is_in_servers = false;

    while let Some((through_tag, after_tag)) = remaining.split_once('>') {
        stripped += through_tag;
        stripped.push('>');

        let tag_name = through_tag.rsplit('<').next().and_then(|tag| tag.split_whitespace().next()).unwrap_or_default();
        is_in_servers = tag_name == "servers" || (is_in_servers && tag_name != "/servers");
        let key = if is_in_servers && tag_name == "value" { "token" } else { tag_name };

        let (content, after_content) = after_tag.split_at(find_xml_content_end(after_tag));
        remaining = if !key.starts_with('/') && is_secret_setting(key, content) { after_content } else { after_tag };
    }
    stripped + remaining
}

/// Returns the length of the text content at the start of `xml`, including a CDATA section.
fn find_xml_content_end(xml: &str) -> usize {
    let next_tag_index = xml.find('<').unwrap_or_default();
    if xml[next_tag_index..].starts_with(CDATA_START) {
        xml.find(CDATA_END).map_or(xml.len(), |index| index + CDATA_END.len())
    } else {
        next_tag_index
    }
}

#[cfg(test)]
mod tests {
    use super::strip_tokens;

    #[test]
    fn tokens_are_removed_and_other_settings_are_kept() {
        for (path_pattern, text, expected) in [
            (
                ".npmrc",
                "@tokens:registry=https://me:S3@r.test/\r\n//r.test/:_authToken=S3\r\n; _auth = S3\r\nalways-auth=true",
                "@tokens:registry=https://r.test/\r\n//r.test/:_authToken=\n; _auth=\nalways-auth=true",
            ),
            (
                ".yarnrc",
                "\"//r.test/:_authToken\" \"S3\"\nregistry \"x\"\n",
                "\"//r.test/:_authToken\" \"\"\nregistry \"x\"\n",
            ),
            (
                ".yarnrc.yml",
                "npmScopes:\n  a:\n    npmAuthToken: >-\n      S3\n    npmRegistryServer: x\n  b: {npmAuthToken: S3}\n",
                "npmScopes:\n  a:\n    npmAuthToken: \"\"\n    npmRegistryServer: x\n  b: {}\n",
            ),
            ("config.toml", "[a]\nb = { index = \"x\", token = \"S3\" }\n", "[a.b]\nindex = \"x\"\n"),
            ("pip.conf", "[global]\nindex-url = https://S3@r.test/a@b\n", "[global]\nindex-url = https://r.test/a@b\n"),
            (
                "gradle.properties",
                "signing.key=S3\\\nS3\nrepoPassword:S3\nrepoUser=me\n",
                "signing.key=\nrepoPassword=\nrepoUser=me\n",
            ),
            (
                "settings.xml",
                "<servers><password><![CDATA[S<3]]></password><value>S3</value></servers><value>x</value><a.token>S3</a.token>",
                "<servers><password></password><value></value></servers><value>x</value><a.token></a.token>",
            ),
        ] {
            assert_eq!(strip_tokens(path_pattern, text), expected);
        }
    }

    #[test]
    fn file_without_tokens_is_unchanged() {
        for (path_pattern, text) in [
            (".npmrc", "//r.test/:_authToken=${NPM_TOKEN}\nignore-scripts=true\n"),
            ("config.toml", "# mine\n[registries.a]\nindex = \"ssh://git@r.test/index\"\n"),
            ("settings.xml", "<?xml version=\"1.0\"?>\n<mirror>\n <url>https://r.test/</url>\n</mirror>\n"),
        ] {
            assert_eq!(strip_tokens(path_pattern, text), text);
        }
    }
}
