//! Who may change what. Each turn starts from the tutorial's end, whatever the one before it left.

use std::any::Any;

use parking_lot::{Condvar, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::prelude::*;

/// More would only queue for a small machine's processors.
const SHARERS: usize = 4;

/// Each lock says whether what it guards is as the tutorial leaves it.
static INSTALLATION: RwLock<bool> = RwLock::new(false);
static LENDERS: [RwLock<bool>; 2] = [RwLock::new(false), RwLock::new(false)];
static SHARING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

#[must_use]
pub struct Turn(#[expect(dead_code, reason = "held until dropped")] Box<dyn Any>);

/// For a test that only runs pods on the first worker's vnodes.
pub fn share() -> Turn {
    let (installation, seat) = (installed(), Seat::take());
    Turn(Box::new((restored(&LENDERS[0], || FIRST.lend()), seat, installation)))
}

/// For a test that changes one worker, its policy or its binding.
pub fn own(lender: &'static Lender) -> Turn {
    let installation = installed();
    Turn(Box::new((take(lender), installation)))
}

/// For a test that changes the computing cluster's installation, or both workers.
pub fn own_all() -> Turn {
    let mut installation = INSTALLATION.write();
    if !std::mem::take(&mut *installation) {
        install::computing_chart("");
    }
    Turn(Box::new((take(&FIRST), take(&SECOND), installation)))
}

fn installed() -> RwLockReadGuard<'static, bool> {
    restored(&INSTALLATION, || install::computing_chart(""))
}

fn take(lender: &'static Lender) -> RwLockWriteGuard<'static, bool> {
    let mut is_restored = LENDERS[usize::from(lender.binding == SECOND.binding)].write();
    if !std::mem::take(&mut *is_restored) {
        lender.lend();
    }
    for resource in ["pods", "secrets", "configmaps"] {
        eventually_eq!(lender.made(resource).iter().map(Value::key).collect::<Vec<_>>(), [""; 0]);
    }
    is_restored
}

fn restored(lock: &'static RwLock<bool>, restore: impl Fn()) -> RwLockReadGuard<'static, bool> {
    if let Some(guard) = Some(lock.read_recursive()).filter(|is_restored| **is_restored) {
        return guard;
    }
    // Several can find it unrestored at once. Those who come second must not wait for the first one's whole test.
    loop {
        if let Some(mut guard) = lock.try_write_for(std::time::Duration::from_millis(200)) {
            if !*guard {
                restore();
                *guard = true;
            }
            return RwLockWriteGuard::downgrade(guard);
        }
        if let Some(guard) = lock.try_read_recursive().filter(|is_restored| **is_restored) {
            return guard;
        }
    }
}

struct Seat;

impl Seat {
    fn take() -> Self {
        let mut taken = SHARING.0.lock();
        SHARING.1.wait_while(&mut taken, |taken| *taken == SHARERS);
        *taken += 1;
        Self
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *SHARING.0.lock() -= 1;
        SHARING.1.notify_one();
    }
}
