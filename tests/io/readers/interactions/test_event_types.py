"""Event names are classified by whole tokens."""

import pytest

from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.event_types import EventType, classify_event
from tests.support.interaction_logs import get_item_weights, read_dataset

NAMES_BY_TYPE = {
    EventType.OTHER: "view pv pageview returning_visit return_visit ReturningVisitor view_cart "
    "order_viewed view_return_policy display border_hover cartoon_play likely_match paypal_login "
    "review block_click view_report not_skipped 浏览 查看订单 返回首页 不错 买家留言",
    EventType.INTENT: "cart addtocart ADDTOCART AddToWishlist add-to-cart fav favourited like "
    "加入购物车 收藏 非常喜欢 加購",
    EventType.PURCHASE: "buy Purchased transaction reorder preorder payment_success ORDER_PLACED "
    "placeorder purchased_not_returned 已支付 支付成功 货到付款 購買 ｂｕｙ",
    EventType.IGNORED: "payment_failed paymentFailed PAYMENTFAILED unpaid not_paid order_rejected "
    "payment_declined payment_not_completed payment_unsuccessful payment_pending ordered_not_paid "
    "order_blocked remove_from_cart removefromcart not_added_to_cart unlike unfollow unblock "
    "no_click skip impression refund_rejected cancel_download cancel_refund return_to_top 未支付 "
    "待付款 支付失败 支付未成功 没有购买 未加入购物车 移出购物车 从购物车删除 取消收藏 取消点赞 "
    "取消拉黑 交易关闭 跳过 曝光 支付失敗",
    EventType.DISLIKE: "dislike not_liked notinterested don't_like thumbs_down THUMBSDOWN block "
    "hide negative_review 差评 不喜欢 不太喜欢 不感兴趣 拉黑 差評",
    EventType.RETURN: "return returned item_returned order_returned refund partial_refund 退货 "
    "已退款 七天无理由退货",
    EventType.CANCELLATION: "cancel order_cancelled cancelled_by_customer 取消订单 已取消",
}


@pytest.mark.parametrize("expected", NAMES_BY_TYPE, ids=lambda event_type: event_type.name)
def test_event_names_are_classified_by_whole_tokens(expected):
    names = NAMES_BY_TYPE[expected].split()
    assert {name: classify_event(name) for name in names} == dict.fromkeys(names, expected)


def test_failed_negated_and_removed_events_have_no_weight():
    names = ["payment_failed", "unpaid", "未支付", "order_rejected", "not_liked", "移出购物车"]
    names += ["差评", "skip", "block", "returning_visit", "cart", "paid"]
    dataset = read_dataset({"user": [1] * len(names), "item": names, "event": names})
    assert get_item_weights(dataset) == {"returning_visit": 1, "cart": 2, "paid": 4}
    assert dataset.read_stats["rows_dropped"] == {DropReason.ZERO_EVENT_WEIGHT: 9}
    excluded_items = sorted(item for _, item in dataset.excluded_unknown_items)
    assert excluded_items == ["block", "not_liked", "差评"]
    assert dataset.read_stats["inferred"]["event_weights"]["paymentfailed"] == 0


def test_explicit_weight_overrides_a_negative_name():
    interaction_log = {"user": [1, 1, 1], "item": list("aab"), "event": ["buy", "return", "block"]}
    dataset = read_dataset(interaction_log, event_weights="buy=4,return=1,block=2")
    assert get_item_weights(dataset) == {"a": 5, "b": 2}
    assert not dataset.interactions.excluded_pairs.size
