//! The arithmetic of packing. Amounts are vectors of whole units, since a plan compares millions of them.

use kubeocean_leasing::{Resources, resources::unit};

/// The resources that any known node has, each with the most that one has.
pub struct Scale(Resources);

/// One whole number for each resource of the [`Scale`].
#[derive(Clone)]
pub struct Amounts(Vec<u64>);

/// What is left on a node. `None` is a node of unknown size, which is taken to hold everything, so that one machine is added
/// and measured.
pub type Room = Option<Amounts>;

impl Scale {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Resources>) -> Self {
        let mut largest = Resources::default();
        nodes.into_iter().for_each(|node| largest.raise_to(node));
        Self(largest)
    }

    pub fn amounts(&self, resources: &Resources) -> Amounts {
        let count = |name| (resources.get(name).approximate() / unit(name).approximate()).round() as u64;
        Amounts(self.0.iter().map(|(name, _)| count(name)).collect())
    }

    /// `None` if no known node has that much.
    pub fn request(&self, requests: &Resources) -> Option<Amounts> {
        requests.is_within(&self.0).then(|| self.amounts(requests))
    }

    /// The largest part that the requests take of any one resource.
    pub fn share(&self, requests: &Resources) -> f64 {
        self.0.iter().map(|(name, most)| requests.get(name).approximate() / most.approximate()).fold(0.0, f64::max)
    }
}

impl Amounts {
    pub fn lowered_to(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).min(*other));
        self
    }
}

/// How many pods with this request fit, up to `most`.
pub fn fitting(request: Option<&Amounts>, room: &Room, most: usize) -> usize {
    let Some(Amounts(free)) = room else { return most };
    let Some(Amounts(each)) = request.filter(|request| request.0.iter().zip(free).all(|(each, free)| each <= free))
    else {
        return 0;
    };
    let counts = each.iter().zip(free).filter_map(|(each, free)| free.checked_div(*each));
    counts.fold(most, |most, count| most.min(count.try_into().unwrap_or(usize::MAX)))
}

/// Takes the room of as many pods as fit, up to `most`, and returns how many.
pub fn take(request: Option<&Amounts>, room: &mut Room, most: usize) -> usize {
    let count = fitting(request, room, most);
    if let (Some(Amounts(each)), Some(Amounts(free)), 1..) = (request, room, count) {
        free.iter_mut().zip(each).for_each(|(free, each)| *free -= each * count as u64);
    }
    count
}
