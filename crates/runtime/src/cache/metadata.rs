//! Watches that report changes and keep nothing.

use kube::api::ObjectMeta;

use super::{
    health::WatchHealth,
    watch::{Event, Progress, Selection, list_and_watch},
};
use crate::{Object, Objects};

/// Hears of each change to one kind of object, and receives only its metadata.
pub struct MetadataWatch {
    objects: Objects,
    health: WatchHealth,
}

impl MetadataWatch {
    pub fn new(objects: Objects) -> Self {
        Self { health: WatchHealth::new(objects.plural()), objects }
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn health(&self) -> &WatchHealth {
        &self.health
    }

    /// Reports each object that changes. `None` means that any may have. Never returns.
    pub async fn watch(&self, changed: impl Fn(Option<&ObjectMeta>)) {
        let selection = Selection { only_metadata: true, only_changes: true, ..Selection::default() };
        let take = |event| match event {
            Event::Written(object) | Event::Deleted(object) => changed(Some(&object.metadata)),
            Event::Unreadable(metadata) => changed(metadata.as_deref()),
            Event::Listed(_) => {}
            Event::Progress(progress) => {
                if matches!(progress, Progress::ListFinished) {
                    changed(None);
                }
                self.health.record(progress);
            }
        };
        self.health.record(Progress::Started);
        Box::pin(list_and_watch(&self.objects, &selection, |_| false, take)).await;
    }
}

/// Reports each object with those fields that is written from now on. Never returns.
pub async fn watch_writes(objects: &Objects, fields: &str, written: impl Fn(Object)) {
    let selection = Selection { fields: fields.to_owned(), only_changes: true, ..Selection::default() };
    let take = |event| {
        if let Event::Written(object) = event {
            written(object);
        }
    };
    Box::pin(list_and_watch(objects, &selection, |_| false, take)).await;
}
