//! The local programs that stand for images.

use std::path::PathBuf;

pub struct Programs(PathBuf);

impl Programs {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// The image's entry point, if `lab.sh load` has put it here.
    pub fn find(&self, image: &str) -> Option<PathBuf> {
        Some(self.0.join(image.replace('/', "%"))).filter(|path| path.is_file())
    }

    /// Kubeocean's image is never simulated: a server that pretended to be ready would hide a missing `load`.
    pub fn runs_for_real(&self, image: &str) -> bool {
        is_kubeocean(image) || self.find(image).is_some()
    }
}

fn is_kubeocean(image: &str) -> bool {
    image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) == Some("kubeocean")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubeocean_is_known_by_the_last_part_of_its_name() {
        for image in ["localhost/kubeocean:0.2.0", "kubeocean", "localhost:5000/team/kubeocean@sha256:00"] {
            assert!(is_kubeocean(image), "{image}");
        }
        for image in ["busybox:1.37", "kubeocean/busybox", "localhost/kubeocean-tools:1", ""] {
            assert!(!is_kubeocean(image), "{image}");
        }
    }
}
