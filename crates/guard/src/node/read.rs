//! What the guard keeps of a node, which is far less than a vnode needs.

use std::collections::BTreeMap;

use kubeocean_leasing::{Resources, decision::Node};
use kubeocean_runtime::Object;
use kubeocean_translate::node::WorkerNode;

#[derive(Debug, PartialEq)]
pub struct LendersNode {
    pub name: String,
    pub allocatable: Resources,
    labels: BTreeMap<String, String>,
    is_cordoned: bool,
}

impl LendersNode {
    pub fn read(node: Object) -> Option<Self> {
        let WorkerNode { name, labels, allocatable, cordoned, .. } = WorkerNode::read(node.metadata, &node.data)?;
        Some(Self { name, allocatable, labels, is_cordoned: cordoned })
    }

    pub fn for_leasing(&self) -> Node<'_> {
        let Self { name, allocatable, labels, is_cordoned } = self;
        Node { name, labels, allocatable, is_cordoned: *is_cordoned }
    }
}
