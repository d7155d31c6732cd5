//! Running programs as a user would.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Output, Stdio},
};

use crate::lab;

/// A program that will run in the repository's root.
#[must_use]
pub struct Program {
    command: Command,
    input: Vec<u8>,
}

impl Program {
    /// `line` is split at white space. Add words that hold any with [`Program::arg`].
    pub fn new(line: &str) -> Self {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).current_dir(lab::repository()).env("KUBECACHEDIR", lab::folder().join("kubectl-cache"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: Vec::new() }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.command.arg(word);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    #[track_caller]
    pub fn output(&mut self) -> Output {
        let mut child = self.command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", self.command));
        let (mut stdin, input) = (child.stdin.take().unwrap(), &self.input);
        std::thread::scope(|scope| {
            // A program may exit without reading it all.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        })
    }

    /// Its standard output, or if it fails, all that it printed.
    #[track_caller]
    pub fn attempt(&mut self) -> Result<String, String> {
        let output = self.output();
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        if output.status.success() { Ok(out) } else { Err(out + &err) }
    }

    #[track_caller]
    pub fn succeeds(mut self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(output) => panic!("{:?} failed: {output}", self.command),
        }
    }

    /// Checks that it fails and says `expected`.
    #[track_caller]
    pub fn fails_with(mut self, expected: &str) {
        let outcome = self.attempt();
        assert!(
            outcome.as_ref().is_err_and(|output| output.contains(expected)),
            "{:?} should fail with {expected:?}, but gave {outcome:?}",
            self.command
        );
    }

    #[track_caller]
    pub fn start(mut self) -> Running {
        let mut child = self.command.stderr(Stdio::inherit()).spawn().unwrap();
        Running { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

/// A program in the background, killed when this is dropped.
pub struct Running {
    pub child: Child,
    pub stdout: BufReader<ChildStdout>,
}

impl Running {
    /// The next line, which is empty once the output has ended.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
