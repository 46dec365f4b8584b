"""Every request that mqgate serves. What is not listed here is neither advertised nor forwarded.

Left out on purpose:
- what belongs between brokers, and Envelope, which carries a request in another user's name;
- delegation tokens, which would be a login at the broker itself;
- telemetry, which no ACL governs.
"""

from functools import partial
from typing import NamedTuple

from mqgate.brokers.kafka.protocol.call import Call, Handler
from mqgate.brokers.kafka.protocol.checks import (
    admin,
    consumer_groups,
    fetch,
    groups,
    metadata,
    offsets,
    operations,
    records,
    security,
    share_groups,
    share_records,
    streams_groups,
    transactions,
)
from mqgate.errors import ProtocolError, Refused
from mqgate.runtime.session import Session
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.api_names import name_of
from mqgate.wire.kafka.codec import Fields, Message, responses
from mqgate.wire.kafka.messages import Header

PRODUCE, FETCH, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 1, 17, 18, 36
# Served in all their versions, whichever the broker offers.
ANSWERED_BY_MQGATE = (SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE)


class Api(NamedTuple):
    name: str
    lowest: int
    highest: int
    handle: Handler


def advertise(theirs: Message) -> Message:
    """The broker's ApiVersions response, narrowed to what mqgate checks."""
    ranges = {each.api_key: (each.min_version, each.max_version) for each in theirs.api_keys}
    entries = []
    for key, api in APIS.items():
        own = key in ANSWERED_BY_MQGATE
        lowest, highest = (api.lowest, api.highest) if own else ranges.get(key, (0, -1))
        lowest, highest = max(lowest, api.lowest), min(highest, api.highest)
        if lowest <= highest:
            entries.append({"api_key": key, "min_version": lowest, "max_version": highest})
    return responses("ApiVersions")(
        error_code=theirs.error_code,
        api_keys=entries,
        supported_features=theirs.supported_features,
        finalized_features_epoch=theirs.finalized_features_epoch,
        finalized_features=theirs.finalized_features,
    )


def too_new(correlation: int) -> bytes:
    """The answer to an ApiVersions request of an unknown version, which asks for an older one."""
    own = {"api_key": API_VERSIONS, "max_version": APIS[API_VERSIONS].highest}
    response = responses("ApiVersions")(error_code=codes.UNSUPPORTED_VERSION, api_keys=[own])
    return Header("ApiVersions", 0, correlation).write_response(response)


def identify(session: Session, request: Message) -> Refused | None:
    """Note the software that an ApiVersions request names, and say if it is barred."""
    try:
        if request.client_software_name:
            session.identify_client(request.client_software_name, request.client_software_version)
    except Refused as refusal:
        return refusal
    return None


def find(key: int, version: int) -> Api:
    api = APIS.get(key)
    if api is None:
        raise ProtocolError(f"{name_of(key)} is not served")
    if not api.lowest <= version <= api.highest:
        raise ProtocolError(f"{api.name} v{version} is not served")
    return api


async def _api_versions(call: Call, request: Message) -> Message:
    if refusal := identify(call.session, request):
        call.close_reason = str(refusal)
        return call.answer(error_code=codes.POLICY_VIOLATION)
    # Brokers before 3.9 lack version 4, which only adds the features that can be turned off.
    version = call.versions.nearest("ApiVersions", min(call.version, 3))
    return advertise(await call.forward(request, call.header._replace(version=version)))


def _sasl_answer(call: Call, fields: Fields) -> Message:
    call.close_reason = str(call.state.sasl.refusal) if call.state.sasl.refusal else None
    return call.answer(**fields)


async def _sasl_handshake(call: Call, request: Message) -> Message:
    if call.version == 0:
        raise ProtocolError("re-authentication needs SaslHandshake v1")
    return _sasl_answer(call, call.state.sasl.begin(request.mechanism))


async def _sasl_authenticate(call: Call, request: Message) -> Message:
    sasl = call.state.sasl
    step = partial(sasl.step, request.auth_bytes)
    return _sasl_answer(call, await (call.wait_asking(step) if sasl.relay else call.wait(step)))


APIS = {
    PRODUCE: Api("Produce", 0, 13, records.produce),
    FETCH: Api("Fetch", 0, 18, fetch.fetch),
    2: Api("ListOffsets", 0, 11, records.list_offsets),
    3: Api("Metadata", 0, 13, metadata.metadata),
    8: Api("OffsetCommit", 1, 10, offsets.commit),
    9: Api("OffsetFetch", 1, 10, offsets.fetch),
    10: Api("FindCoordinator", 0, 6, metadata.find_coordinator),
    11: Api("JoinGroup", 0, 9, groups.join_group),
    12: Api("Heartbeat", 0, 4, groups.as_member),
    13: Api("LeaveGroup", 0, 5, groups.as_member),
    14: Api("SyncGroup", 0, 5, groups.as_member),
    15: Api("DescribeGroups", 0, 6, groups.describe_groups),
    16: Api("ListGroups", 0, 5, groups.list_groups),
    SASL_HANDSHAKE: Api("SaslHandshake", 0, 1, _sasl_handshake),
    API_VERSIONS: Api("ApiVersions", 0, 4, _api_versions),
    19: Api("CreateTopics", 0, 7, admin.create_topics),
    20: Api("DeleteTopics", 0, 6, admin.delete_topics),
    21: Api("DeleteRecords", 0, 2, records.delete_records),
    22: Api("InitProducerId", 0, 5, transactions.init_producer_id),  # 6 is two-phase commit
    23: Api("OffsetForLeaderEpoch", 0, 4, records.offset_for_leader_epoch),
    24: Api("AddPartitionsToTxn", 0, 3, transactions.add_partitions),  # 4 is between brokers
    25: Api("AddOffsetsToTxn", 0, 4, transactions.add_offsets),
    26: Api("EndTxn", 0, 5, transactions.end),
    28: Api("TxnOffsetCommit", 0, 6, transactions.offset_commit),
    29: Api("DescribeAcls", 0, 3, security.describe_acls),
    30: Api("CreateAcls", 0, 3, security.create_acls),
    31: Api("DeleteAcls", 0, 3, security.delete_acls),
    32: Api("DescribeConfigs", 0, 4, admin.describe_configs),
    33: Api("AlterConfigs", 0, 2, admin.alter_configs),
    34: Api("AlterReplicaLogDirs", 0, 2, operations.alter_log_dirs),
    35: Api("DescribeLogDirs", 0, 5, operations.describe_log_dirs),
    SASL_AUTHENTICATE: Api("SaslAuthenticate", 0, 2, _sasl_authenticate),
    37: Api("CreatePartitions", 0, 3, admin.create_partitions),
    42: Api("DeleteGroups", 0, 3, groups.delete_groups),
    43: Api("ElectLeaders", 0, 2, operations.elect_leaders),
    44: Api("IncrementalAlterConfigs", 0, 1, admin.alter_configs),
    45: Api("AlterPartitionReassignments", 0, 1, operations.alter_reassignments),
    46: Api("ListPartitionReassignments", 0, 0, operations.list_reassignments),
    47: Api("OffsetDelete", 0, 0, offsets.delete),
    48: Api("DescribeClientQuotas", 0, 1, security.describe_quotas),
    49: Api("AlterClientQuotas", 0, 1, security.alter_quotas),
    50: Api("DescribeUserScramCredentials", 0, 0, security.describe_scram),
    51: Api("AlterUserScramCredentials", 0, 0, security.alter_scram),
    55: Api("DescribeQuorum", 0, 1, operations.describe_quorum),  # 2 has controllers' addresses
    60: Api("DescribeCluster", 0, 2, metadata.describe_cluster),
    61: Api("DescribeProducers", 0, 0, records.describe_producers),
    65: Api("DescribeTransactions", 0, 0, transactions.describe),
    66: Api("ListTransactions", 0, 2, transactions.list_all),
    68: Api("ConsumerGroupHeartbeat", 0, 1, consumer_groups.heartbeat),
    69: Api("ConsumerGroupDescribe", 0, 1, consumer_groups.describe),
    74: Api("ListConfigResources", 0, 1, operations.list_config_resources),
    75: Api("DescribeTopicPartitions", 0, 0, metadata.describe_topic_partitions),
    76: Api("ShareGroupHeartbeat", 1, 1, share_groups.heartbeat),
    77: Api("ShareGroupDescribe", 1, 1, share_groups.describe),
    78: Api("ShareFetch", 1, 2, share_records.fetch),
    79: Api("ShareAcknowledge", 1, 2, share_records.acknowledge),
    88: Api("StreamsGroupHeartbeat", 0, 1, streams_groups.heartbeat),
    89: Api("StreamsGroupDescribe", 0, 1, streams_groups.describe),
    90: Api("DescribeShareGroupOffsets", 0, 1, share_groups.describe_offsets),
    91: Api("AlterShareGroupOffsets", 0, 0, share_groups.alter_offsets),
    92: Api("DeleteShareGroupOffsets", 0, 0, share_groups.delete_offsets),
    93: Api("StreamsGroupTopologyDescriptionUpdate", 0, 0, groups.as_member),
}
