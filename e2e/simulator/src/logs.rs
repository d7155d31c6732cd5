//! Containers' logs, as `kubectl logs` asks for them.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use crate::container::{Container, Kind};
use crate::status::{Report, State};

const FOLLOW_PERIOD: Duration = Duration::from_millis(200);

#[derive(Debug, Default, PartialEq)]
pub struct LogOptions {
    follow: bool,
    previous: bool,
    timestamps: bool,
    tail_lines: Option<usize>,
    limit_bytes: Option<usize>,
}

impl LogOptions {
    pub fn parse(query: &str) -> Self {
        let value = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let flag = |name| matches!(value(name), Some("true" | "1"));
        let number = |name| value(name)?.parse().ok();
        Self {
            follow: flag("follow"),
            previous: flag("previous"),
            timestamps: flag("timestamps"),
            tail_lines: number("tailLines"),
            limit_bytes: number("limitBytes"),
        }
    }
}

/// Where the log of a process's run before the current one is.
pub fn previous(log: &Path) -> PathBuf {
    log.with_extension("previous.log")
}

pub fn last_lines(log: &[u8], count: usize) -> &[u8] {
    let length: usize = log.split_inclusive(|byte| *byte == b'\n').rev().take(count).map(<[u8]>::len).sum();
    &log[log.len() - length..]
}

/// Fails if the container has no such log yet.
pub async fn read(container: &Container, options: LogOptions) -> io::Result<impl Stream<Item = Vec<u8>> + use<>> {
    let reports = container.reports();
    let mut so_far = Vec::new();
    let file = match &container.kind {
        Kind::Simulated { .. } if options.previous => return Err(io::ErrorKind::NotFound.into()),
        Kind::Simulated { log, .. } => {
            if options.timestamps
                && let Some(started) = reports.borrow().started()
            {
                so_far.extend(format!("{:.9} ", started.0).bytes());
            }
            so_far.extend(log.bytes());
            None
        }
        Kind::Process { log } => {
            // While a container waits for its restart, its previous run is also its latest.
            let restarted = !matches!(reports.borrow().state, State::Waiting { .. });
            let mut file = File::open(if options.previous && restarted { previous(log) } else { log.clone() }).await?;
            file.read_to_end(&mut so_far).await?;
            Some(file)
        }
    };
    let first = last_lines(&so_far, options.tail_lines.unwrap_or(usize::MAX)).to_vec();
    let follower = (options.follow && !options.previous).then_some(Follower { file, reports });
    let chunks = stream::iter([first]).chain(stream::unfold(follower, |follower| async { follower?.next().await }));
    Ok(limited(chunks, options.limit_bytes.unwrap_or(usize::MAX)))
}

struct Follower {
    file: Option<File>,
    reports: watch::Receiver<Report>,
}

impl Follower {
    /// The next bytes, until the container has stopped and all are read.
    async fn next(mut self) -> Option<(Vec<u8>, Option<Self>)> {
        loop {
            let was_running = self.reports.borrow().is_running();
            let mut chunk = Vec::new();
            if let Some(file) = &mut self.file
                && file.read_to_end(&mut chunk).await.ok()? > 0
            {
                return Some((chunk, Some(self)));
            }
            if !was_running {
                return None;
            }
            tokio::time::sleep(FOLLOW_PERIOD).await;
        }
    }
}

/// Ends as soon as the limit is reached, without waiting for another chunk.
fn limited(chunks: impl Stream<Item = Vec<u8>>, limit: usize) -> impl Stream<Item = Vec<u8>> {
    stream::unfold((Box::pin(chunks), limit), |(mut chunks, left)| async move {
        if left == 0 {
            return None;
        }
        let mut chunk = chunks.next().await?;
        chunk.truncate(left);
        let left = left - chunk.len();
        Some((chunk, (chunks, left)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_come_from_the_query() {
        assert_eq!(LogOptions::parse(""), LogOptions::default());
        assert_eq!(
            LogOptions::parse("follow=true&previous=false&tailLines=3"),
            LogOptions { follow: true, tail_lines: Some(3), ..LogOptions::default() }
        );
    }

    #[test]
    fn the_tail_counts_an_unfinished_line() {
        assert_eq!(last_lines(b"a\nb\nc\n", 2), b"b\nc\n");
        assert_eq!(last_lines(b"a\nb\nc", 1), b"c");
        assert_eq!(last_lines(b"a\n", 0), b"");
        assert_eq!(last_lines(b"a\n", 9), b"a\n");
    }

    #[tokio::test]
    async fn a_limit_ends_an_endless_log() {
        let chunks = stream::iter([b"abc".to_vec(), b"def".to_vec()]).chain(stream::pending());
        assert_eq!(limited(chunks, 4).concat().await, b"abcd");
    }
}
