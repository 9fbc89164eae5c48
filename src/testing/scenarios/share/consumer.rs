//! One share session, which sends exactly what a scenario tells it to.

use super::requests::{Acknowledgement, acknowledge_request, acknowledgement_batches, share_fetch_request};
use crate::model::TopicId;
use crate::protocol::record;
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::share::share_fetch::{PartitionData, ShareFetchRequest, ShareFetchResponse};
use crate::testing::scenarios::{TestConnection, code};

/// The first offset, the last offset and the delivery count.
pub type Acquired = (i64, i64, i16);

pub struct ShareConsumer {
    pub link: TestConnection,
    /// The next request, which is for partition 0 unless a scenario changes it.
    pub request: ShareFetchRequest,
}

/// The offsets and values of all records in the partition's batches, acquired or not.
pub fn values_of(data: &PartitionData) -> Vec<(i64, Vec<u8>)> {
    let Records::Inline(bytes) = &data.records else { unreachable!("what is decoded is inline") };
    record::values(bytes).into_iter().map(|(offset, value)| (offset.0, value)).collect()
}

/// Checks that the response has no error, and a record for every acquired offset.
pub fn acquired_of(response: &ShareFetchResponse) -> Vec<Acquired> {
    assert_eq!(response.error_code, code::NONE, "{response:?}");
    let mut acquired = Vec::new();
    for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
        assert_eq!((data.error_code, data.acknowledge_error_code), (code::NONE, code::NONE), "{data:?}");
        let offsets = Vec::from_iter(values_of(data).into_iter().map(|(offset, _)| offset));
        for range in &data.acquired_records {
            assert!((range.first_offset..=range.last_offset).all(|it| offsets.binary_search(&it).is_ok()), "{data:?}");
            acquired.push((range.first_offset, range.last_offset, range.delivery_count));
        }
    }
    acquired
}

impl ShareConsumer {
    pub fn new(link: TestConnection, group: &str, member: &str, topic_id: TopicId) -> Self {
        Self { link, request: share_fetch_request(group, member, 0, topic_id, &[0]) }
    }

    /// Uses up one session epoch.
    pub fn next_request(&mut self, acknowledgements: &[Acknowledgement]) -> ShareFetchRequest {
        let mut request = self.request.clone();
        request.topics[0].partitions[0].acknowledgement_batches = acknowledgement_batches(acknowledgements);
        self.request.share_session_epoch += 1;
        request
    }

    pub async fn send(&mut self, acknowledgements: &[Acknowledgement]) {
        let request = self.next_request(acknowledgements);
        self.link.send(2, &request).await.unwrap();
    }

    pub async fn response(&mut self) -> ShareFetchResponse {
        self.link.receive::<ShareFetchRequest>(2).await.unwrap()
    }

    pub async fn receive(&mut self) -> Vec<Acquired> {
        acquired_of(&self.response().await)
    }

    pub async fn acknowledge_and_fetch(&mut self, acknowledgements: &[Acknowledgement]) -> Vec<Acquired> {
        self.send(acknowledgements).await;
        self.receive().await
    }

    pub async fn fetch(&mut self) -> Vec<Acquired> {
        self.acknowledge_and_fetch(&[]).await
    }

    /// The error code of the request, or else of its partition.
    pub async fn acknowledge(&mut self, acknowledgements: &[Acknowledgement]) -> i16 {
        let request = acknowledge_request(self.next_request(acknowledgements));
        let response = self.link.call(2, &request).await;
        response.responses.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
    }

    pub async fn close(&mut self, acknowledgements: &[Acknowledgement]) -> i16 {
        self.request.share_session_epoch = -1;
        self.acknowledge(acknowledgements).await
    }

    /// From now on, acquires exactly so many records at most.
    pub fn limit_to(mut self, records: i32) -> Self {
        (self.request.max_records, self.request.share_acquire_mode) = (records, 1);
        self
    }

    pub fn waiting(mut self, max_wait_ms: i32) -> Self {
        self.request.max_wait_ms = max_wait_ms;
        self
    }
}
