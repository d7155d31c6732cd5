//! A successful answer whose body is yet to be read. One deadline covers both steps.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, timeout_at};

use super::{
    batching::UnderWay,
    objects::{ApiError, Objects, Outgoing, describe},
};
use crate::metrics::API_CALLS;

/// An answer beyond this gets its room at once. Unused room takes no memory, while each doubling leaves a copy behind.
const LARGE_ANSWER: usize = 128 * 1024;
const ROOM_FOR_A_PAGE: usize = 3 * 1024 * 1024;

pub(crate) struct Answer<'a> {
    call: Call<'a>,
    body: Body,
}

struct Call<'a> {
    objects: &'a Objects,
    verb: &'a str,
    name: &'a str,
    started: Instant,
    deadline: Duration,
    _under_way: UnderWay,
}

impl<'a> Answer<'a> {
    pub async fn to(
        objects: &'a Objects,
        verb: &'a str,
        name: &'a str,
        request: Outgoing,
        deadline: Duration,
    ) -> Result<Self, ApiError> {
        let call = Call { objects, verb, name, started: Instant::now(), deadline, _under_way: UnderWay::start() };
        let body = call.in_time(objects.open(verb, name, request)).await?;
        Ok(Self { call, body })
    }

    pub async fn read(self) -> Result<Vec<u8>, ApiError> {
        let Self { call, mut body } = self;
        let read = async {
            let mut whole = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| call.failure(describe(&error)))?;
                frame.data_ref().inspect(|chunk| whole.extend_from_slice(chunk));
                if whole.len() > LARGE_ANSWER {
                    whole.reserve(ROOM_FOR_A_PAGE.saturating_sub(whole.len()));
                }
            }
            Ok(whole)
        };
        call.in_time(read).await
    }
}

impl Call<'_> {
    async fn in_time<T>(&self, step: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        timeout_at(self.started + self.deadline, step).await.unwrap_or_else(|_| {
            API_CALLS.increment(&[self.verb, self.objects.plural(), "unanswered"]);
            Err(self.failure(format!("no answer within {} s", self.deadline.as_secs())))
        })
    }

    fn failure(&self, message: String) -> ApiError {
        self.objects.failure(self.verb, self.name, message)
    }
}
