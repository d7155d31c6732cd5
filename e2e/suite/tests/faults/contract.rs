//! The in-memory API server, on which the controllers' own tests run, behaves as a real one does.

use kubeocean_e2e::cluster::RUNTIME;

use crate::prelude::*;

#[test]
fn a_real_api_server_keeps_the_fake_ones_contract() {
    // For the CRDs.
    let _world = World::new();
    let (namespace, client) = (Namespace::within(&WORKER), WORKER.client());
    RUNTIME.block_on(kubeocean_fake_api::contract::check(client, &namespace.name));
}
