//! Builds POSIX shell scripts, and quotes every value so that the shell never interprets it.

use super::text;

/// The folder on the machine in which the join script keeps its files.
pub const JOIN_FOLDER: &str = "/var/lib/kubeocean/join";

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Turns a user's script or bare command into a file that can be executed.
pub fn executable(script: &str) -> String {
    let script = text::normalize(script);
    if script.starts_with("#!") { script } else { format!("#!/bin/sh\nset -e\n{script}\n") }
}

/// A script that stops at its first failure.
pub struct Script(String);

impl Script {
    pub fn new() -> Self {
        Self("#!/bin/sh\nset -eu\nPATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/opt/bin\n".to_owned())
    }

    /// Writes a file that only root can read. `printf` is built into the shell, so the text is on no command line.
    pub fn write(&mut self, path: &str, content: &str) {
        let folder = quote(path.rsplit_once('/').map_or(".", |(folder, _)| folder));
        self.0 += &format!("(umask 077; mkdir -p {folder}; printf %s {} >{})\n", quote(content), quote(path));
    }

    pub fn export(&mut self, name: &'static str, value: &str) {
        self.0 += &format!("export {name}={}\n", quote(value));
    }

    pub fn run(&mut self, words: &[impl AsRef<str>]) {
        let words: Vec<_> = words.iter().map(|word| quote(word.as_ref())).collect();
        self.0 += &format!("{}\n", words.join(" "));
    }

    /// Runs another script as a process of its own, so that its interpreter, `exit` and `cd` affect nothing else.
    pub fn include(&mut self, name: &str, script: &str) {
        let path = format!("{JOIN_FOLDER}/{name}");
        self.write(&path, &executable(script));
        self.run(&["chmod", "700", &path]);
        self.run(&[&path]);
        self.run(&["rm", "-f", &path]);
    }

    pub fn finish(self) -> String {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_real_shell_reads_quoted_text_back_unchanged(text in "[-'\"\\\\$`(){}!*%;#~ \t\r\naé]{0,24}") {
            let output = Command::new("sh").args(["-c", &format!("printf %s {}", quote(&text))]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), text);
        }
    }
}
