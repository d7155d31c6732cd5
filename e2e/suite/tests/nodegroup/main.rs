//! End-to-end tests of node groups. The controller is installed in the computing cluster through its chart, and each
//! test boots its own hosts. `e2e/suite/nodegroup.sh` runs these tests, and with `--long` also those marked `ignore`.

#![cfg(test)]

mod alone;
mod certificates;
mod config_drive;
mod faults;
mod ironic;
mod keystone;
mod lifecycle;
mod metal3;
mod replacing;

use kubeocean_e2e::nodegroup::prelude;
