//! Boots virtual machines from what the node group controller renders. `e2e/suite/boot.sh` runs these tests, one at a time.

#![cfg(test)]

mod cloud_init;
mod guest;
mod ignition;
mod isolation;
mod life;
mod redfish;

use kubeocean_e2e::nodegroup::prelude;
