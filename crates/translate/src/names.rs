//! Names that are valid whatever they are made from, and equal to the Go kubeocean's wherever those are valid.

use md5::{Digest, Md5};

/// The longest DNS label and label value.
pub const LONGEST_LABEL: usize = 63;
const READABLE_PREFIX_LENGTH: usize = 30;
const FIRST_PORT: u32 = 15_000;
const PORT_COUNT: u32 = 50_536;

/// The MD5 of the text, which existing names are made with. It need not be secure: nothing is trusted for its name
/// alone.
pub fn hash(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

fn shorten(name: &str, unique: &str) -> String {
    format!("{}-{}", name[..name.floor_char_boundary(READABLE_PREFIX_LENGTH)].trim_end_matches('.'), hash(unique))
}

/// The name in the mount namespace of an object of the computing cluster.
pub fn physical(namespace: &str, name: &str) -> String {
    shorten(name, &format!("{namespace}/{name}"))
}

/// Whether a ConfigMap, Secret, claim or pod can have this name.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let allowed = part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        allowed && !part.is_empty() && part.trim_matches('-') == part
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// What every vnode name of a binding starts with.
pub fn vnode_prefix(cluster_id: &str) -> String {
    format!("vnode-{cluster_id}-")
}

/// A vnode's name, and its other name in case that is taken: cluster `a` may have a node `b-c`, and `a-b` a node `c`.
pub fn vnode(cluster_id: &str, node: &str) -> [String; 2] {
    let full = vnode_prefix(cluster_id) + node;
    let fallback = shorten(&full, &format!("{cluster_id}/{node}"));
    [if full.len() > LONGEST_LABEL { shorten(&full, &full) } else { full }, fallback]
}

/// The text itself if it can be a label's value, else a readable and unique stand-in.
pub fn label_value(text: &str) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_edge = |c: char| !c.is_ascii_alphanumeric();
    if text.len() <= LONGEST_LABEL && text.chars().all(allowed) && text.trim_matches(is_edge) == text {
        return text.to_owned();
    }
    let readable: String = text.chars().map(|c| if allowed(c) { c } else { '-' }).collect();
    shorten(&readable, text).trim_start_matches(is_edge).to_owned()
}

/// The ports that a vnode's kubelet API may use, in order of preference.
pub fn ports(vnode: &str) -> impl Iterator<Item = u16> + use<> {
    let fnv = vnode.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    (0..PORT_COUNT).filter_map(move |step| u16::try_from(FIRST_PORT + (fnv % PORT_COUNT + step) % PORT_COUNT).ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn equals_the_go_kubeocean() {
        assert_eq!(physical("default", "nginx"), "nginx-29b36e2c6835dded8a115aee874d1ddc");
        assert_eq!(physical("", "pv1"), "pv1-15be364eeb2e5712e55dd7a0c0d944b8");
        assert_eq!(vnode("cls-example", "node1")[0], "vnode-cls-example-node1");
        assert_eq!(ports("vnode-cls-example-node1").take(2).collect::<Vec<_>>(), [20473, 20474]);
    }

    #[test]
    fn knows_what_an_object_can_be_called() {
        assert!(["a", "a-b.c9"].into_iter().all(is_object_name));
        assert!(!["", "A", "a..b", "a.-b", "../x", "a?b", &"a".repeat(254)].into_iter().any(is_object_name));
    }

    #[test]
    fn colliding_vnodes_have_different_other_names() {
        let ([first, first_other], [second, second_other]) = (vnode("a", "b-c"), vnode("a-b", "c"));
        assert_eq!(first, second);
        assert_ne!(first_other, second_other);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_are_valid(id in "[a-z]{1,24}", name in "([a-z]([a-z-]{0,4}[a-z])?\\.){0,30}[a-z]") {
            prop_assert!(is_object_name(&physical("ns", &name)));
            for vnode in vnode(&id, &name) {
                prop_assert!(is_object_name(&vnode) && vnode.starts_with(&vnode_prefix(&id)), "{}", vnode);
                prop_assert_eq!(label_value(&vnode), vnode);
            }
        }

        #[test]
        fn label_values_are_valid(text in "[a-z:.é -]{1,90}") {
            let value = label_value(&text);
            let ends = [value.chars().next(), value.chars().last()];
            prop_assert!(value.len() <= 63 && ends.iter().all(|end| end.is_some_and(|c| c.is_ascii_alphanumeric())));
            prop_assert!(!value.contains([':', ' ', 'é']));
        }
    }
}
