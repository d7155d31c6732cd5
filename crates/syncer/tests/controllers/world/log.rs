//! What the syncer logs at the default level. Each test has its own thread, and so its own lines.

use std::{cell::RefCell, fmt, io, sync::Once};

use tracing_subscriber::fmt::format::Writer;

use crate::prelude::*;

thread_local! {
    static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.with_borrow_mut(|text| text.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts this thread's log afresh.
pub fn clear() {
    static INSTALL: Once = Once::new();
    let test_time: fn(&mut Writer) -> fmt::Result = |out| write!(out, "{:.3}", now());
    INSTALL.call_once(|| {
        tracing_subscriber::fmt().json().flatten_event(true).with_timer(test_time).with_writer(|| ThreadLog).init();
    });
    TEXT.take();
}

/// Each line is a JSON object.
pub fn lines() -> Vec<String> {
    TEXT.with_borrow(|text| String::from_utf8_lossy(text).lines().map(str::to_owned).collect())
}
