//! Adds the join script to a cloud-config, as its last `runcmd`.
//!
//! The text is edited in place. cloud-init reads YAML 1.1, so parsing and writing it again could change what `0644`,
//! `on` or `1:30` mean. An edit is used only if the result parses as the original plus our command.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use super::{invalid::InvalidUserData, shell::JOIN_FOLDER};

/// Limits the closing brackets that are tried, because each try parses the whole file.
const MAX_BRACKETS: usize = 8;

pub fn parse(text: &str) -> Result<Map<String, Value>, InvalidUserData> {
    let options = serde_saphyr::options! { ignore_binary_tag_for_string: true };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err(InvalidUserData::NotAMap),
        Err(error) => Err(InvalidUserData::Yaml(error.location().map_or(1, |place| place.line()))),
    }
}

pub fn merge(base: &str, join: &str) -> Result<String, InvalidUserData> {
    let (join, path) = (STANDARD.encode(join), format!("{JOIN_FOLDER}/join"));
    let command = Value::from(format!(
        "(umask 077; mkdir -p {JOIN_FOLDER}; printf %s {join} | base64 -d >{path}) && sh {path} && rm {path}"
    ));
    let mut expected = parse(base)?;
    match expected.entry("runcmd").or_insert(Value::Null) {
        Value::Array(commands) => commands.push(command.clone()),
        commands @ Value::Null => *commands = vec![command.clone()].into(),
        _ => return Err(InvalidUserData::NotAList("runcmd".to_owned())),
    }
    let base = if base.ends_with('\n') { base.to_owned() } else { format!("{base}\n") };
    candidate_edits(&base, &command)
        .into_iter()
        .map(|(at, addition)| format!("{}{addition}{}", &base[..at], &base[at..]))
        .find(|edited| parse(edited).is_ok_and(|parsed| parsed == expected))
        .ok_or(InvalidUserData::NoPlaceForJoin)
}

/// Returns the insertions that might add the command, each as a byte offset and a text.
fn candidate_edits(base: &str, command: &Value) -> Vec<(usize, String)> {
    let lines: Vec<(usize, &str)> =
        base.split_inclusive('\n').scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line))).collect();
    let is_content =
        |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#') && line.trim() != "---";
    let indentation = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let margin = lines.iter().find(|(_, line)| is_content(line)).map_or(0, |(_, line)| indentation(line));
    let end = lines.iter().find(|(_, line)| line.trim_end() == "...").map_or(base.len(), |(at, _)| *at);
    let names_runcmd = |line: &str| {
        line.split_once(':').is_some_and(|(key, _)| key.trim().trim_matches(['"', '\'']) == "runcmd")
            && indentation(line) == margin
    };

    let mut edits = Vec::new();
    let (mut start, mut stop) = (0, end);
    if let Some(first) = lines.iter().position(|(_, line)| names_runcmd(line)) {
        let mut rest = lines[first + 1..].iter().filter(|(_, line)| is_content(line));
        let is_item = |line: &str| line.trim_start().starts_with('-');
        let depth = rest.clone().next().filter(|(_, line)| is_item(line)).map_or(margin, |(_, line)| indentation(line));
        let next_key = rest.find(|(_, line)| indentation(line) <= margin && !line.trim_start().starts_with(['-', ']']));
        (start, stop) = (lines[first].0, next_key.map_or(end, |(at, _)| *at));
        edits.push((stop, format!("{:depth$}- {command}\n", "")));
    } else {
        edits.push((end, format!("{:margin$}runcmd:\n{:margin$}- {command}\n", "", "")));
        edits.extend(base.rfind('}').map(|at| (at, format!(", \"runcmd\": [{command}]"))));
        start = base.find("runcmd").unwrap_or(start);
    }
    // A list in flow style ends where its brackets balance.
    let mut depth = 0_isize;
    let mut closings = Vec::new();
    for (at, bracket) in base.get(start..stop).unwrap_or_default().match_indices(['[', ']']) {
        depth += if bracket == "[" { 1 } else { -1 };
        if depth == 0 {
            closings.push(at);
        }
    }
    for at in closings.into_iter().take(MAX_BRACKETS) {
        edits.extend([(start + at, format!(", {command}")), (start + at, format!(" {command}"))]);
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_join_comes_last_and_every_byte_of_the_original_stays() {
        for (body, commands_before) in [
            ("", 0),
            ("hostname: a # no line end", 0),
            ("---\nwrite_files:\n- {path: /a, permissions: 0644, content: !!binary /w==}\n...\n", 0),
            ("runcmd:\n", 0),
            ("runcmd:\n- a\n- [b, c]\nssh_pwauth: off\n", 2),
            ("runcmd: # mine\n\n    - |\n      a\n      runcmd: b\n# end\nusers: &u [default]\nother: *u\n", 1),
            ("bootcmd:\n  - |\n    runcmd:\n\"runcmd\":\n  - a", 1),
            ("  runcmd:\n   - a\n  hostname: b\n", 1),
            ("runcmd: []\n", 0),
            ("runcmd: [[a, b], \"[ -e c ]\",] # [d]\nhostname: e\n", 2),
            ("{\"users\": [\"a\"], \"runcmd\": [\"b\"], \"packages\": [\"c\"]}", 1),
            ("{\n  \"hostname\": \"a\"\n}\n", 0),
        ] {
            let base = format!("#cloud-config\n{body}");
            let merged = merge(&base, "join").unwrap_or_else(|error| panic!("{body:?} {error}"));
            let commands = parse(&merged).unwrap()["runcmd"].as_array().unwrap().clone();
            assert_eq!(commands.len(), commands_before + 1, "{merged}");
            assert!(commands[commands_before].as_str().unwrap().contains(&STANDARD.encode("join")), "{merged}");
            let kept = base.bytes().zip(merged.bytes()).take_while(|(old, new)| old == new).count();
            assert!(merged.trim_end().ends_with(base[kept..].trim_end()), "{merged}");
        }
    }

    #[test]
    fn a_list_shared_with_another_key_is_refused_rather_than_run_twice() {
        let error = merge("#cloud-config\nruncmd: &both\n- a\nbootcmd: *both\n", "join").unwrap_err();
        assert_eq!(error, InvalidUserData::NoPlaceForJoin);
    }
}
