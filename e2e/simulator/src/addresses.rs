//! Pod addresses.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

/// The free addresses of a /16. A returned one is reused last, so a stale address rarely reaches a new pod.
pub struct AddressPool(VecDeque<Ipv4Addr>);

impl AddressPool {
    pub fn new(network: Ipv4Addr) -> Self {
        let [a, b, ..] = network.octets();
        Self((0..=255).flat_map(|c| (1..=254).map(move |d| Ipv4Addr::new(a, b, c, d))).collect())
    }

    pub fn take(&mut self) -> Option<Ipv4Addr> {
        self.0.pop_front()
    }

    pub fn release(&mut self, address: Ipv4Addr) {
        self.0.push_back(address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_returned_address_is_reused_last() {
        let mut pool = AddressPool::new(Ipv4Addr::new(127, 65, 0, 0));
        let first = pool.take().unwrap();
        assert_eq!(first, Ipv4Addr::new(127, 65, 0, 1));
        pool.release(first);
        let rest: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
        assert_eq!(rest.len(), 256 * 254);
        assert_eq!(rest.iter().position(|address| *address == first), Some(rest.len() - 1));
    }
}
