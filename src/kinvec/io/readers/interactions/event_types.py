"""Classification of English and Chinese event names, such as `add_to_cart` and `未支付`."""

from enum import Enum, auto
from functools import lru_cache

from kinvec.io.readers.schema.word_splitting import split_words


class EventType(Enum):
    """The kind of implicit feedback that an event represents."""

    OTHER = auto()  # a view, a click or an unrecognized name
    INTENT = auto()  # a cart, like or wish list event
    PURCHASE = auto()
    IGNORED = auto()  # an impression, a skip, or a failed, negated or removed action
    DISLIKE = auto()
    RETURN = auto()
    CANCELLATION = auto()


DEFAULT_WEIGHTS = {EventType.OTHER: 1.0, EventType.INTENT: 2.0, EventType.PURCHASE: 4.0}

_WORDS_BY_TAG = {
    "view": "view views viewed viewing pv click clicks clicked visit visits visited visitor browse "
    "浏览 点击 查看 访问",
    "cart": "cart carts carted basket bag fav favs fave faved favorite favorites favorited "
    "favourite favourites favourited wish wishes wished wishlist wishlisted "
    "加购 购物车 收藏 心愿单",
    "like": "like likes liked 点赞 喜欢",
    "interest": "interest interested interesting relevant recommend recommended 感兴趣 兴趣 推荐",
    "purchase": "buy buys buying bought purchase purchases purchased purchasing order orders "
    "ordered ordering transaction transactions pay pays paying payment payments paid sale sold "
    "购买 下单 订单 支付 付款 成交 交易 买",
    "engage": "follow followed subscribe subscribed subscription save saved bookmark bookmarked "
    "star starred pin pinned play played watch watched share shared read install "
    "关注 订阅 播放 观看 分享",
    "success": "success successful succeeded complete completed confirmed placed approved "
    "authorized received valid 成功 完成",
    "failure": "fail fails failed failure failures error errors reject rejected rejection decline "
    "declined denied refused expired timeout timedout abandoned aborted abort invalid incomplete "
    "pending awaiting false fraud 失败 拒绝 被拒 驳回 超时 过期 关闭 异常 错误 无效 放弃",
    "removal": "remove removes removed removing removal delete deletes deleted deletion clear "
    "cleared empty emptied undo 移出 移除 删除 清空 清除",
    "cancel": "cancel cancels canceled cancelled cancelling canceling cancellation cancelation "
    "void voided 取消 撤销 撤单 作废",
    "return": "return returns returned reversal reversed 退回 退",
    "refund": "refund refunds refunded chargeback 退货 退款 退单 退票 退换 拒收",
    "ignored": "impression impressions exposure skip skips skipped 曝光 展现 跳过 划走 退出 退订",
    "dislike": "dislike dislikes disliked downvote downvoted hate hated negative bad hide hidden "
    "blacklist blacklisted complaint 差评 点踩 踩 讨厌 拉黑 屏蔽 举报 投诉 负反馈",
    # These are also nouns, as in `block_click` and `view_report`.
    "block": "block blocks blocked ban banned mute muted report reported dismiss dismissed",
    "thumb": "thumb thumbs vote voted",
    "down": "down",
    "negation": "not no non never without cannot dont didnt doesnt 未 不 没 没有 无 无法 非 待",
    "un": "un",
    "filler": "add added to from in be been yet very really 加入 添加 能 再 想 太 是 很",
    # These may accompany a cancellation or return of a purchase, as in `cancelled_by_customer`.
    "qualifier": "item items product goods request requested issued processed initiated create "
    "created partial partially full fully by user customer buyer seller "
    "已 申请 部分 商品 用户 买家 卖家",
    # These serve only to split compounds such as `pageview` or `不错` correctly.
    "neutral": "re pre page content list detail details now up out begin start submit place video "
    "不错 后退",
}
_TAG_BY_WORD = {word: tag for tag, words in _WORDS_BY_TAG.items() for word in words.split()}
_DISLIKE_PAIRS = {("thumb", "down"), ("negation", "like"), ("negation", "interest")}
_NEGATIVE_TAGS = {"failure", "cancel", "return", "refund", "ignored", "dislike", "block", "removal"}
_ACTION_TAGS = {"view", "cart", "like", "interest", "purchase", "engage", "success"}
_EVENT_TAGS = (_ACTION_TAGS | _NEGATIVE_TAGS | {"thumb"}) - {"interest"}


def classify_event(event_name: str) -> EventType:
    """Return the type of the event `event_name`, from its whole tokens."""
    words = split_words(event_name, _TAG_BY_WORD)
    tags = _apply_modifiers([_TAG_BY_WORD.get(word, "neutral") for word in words])
    if tags & {"failure", "removal", "ignored"}:
        return EventType.IGNORED
    # `cancel_download` and `return_to_top` do not reverse a purchase.
    object_tags = tags - {"cancel", "return", "qualifier", "success"}
    refers_to_order = not object_tags or "purchase" in object_tags
    if "cancel" in tags:
        is_cancellation = refers_to_order and tags.isdisjoint({"view", "return", "refund"})
        return EventType.CANCELLATION if is_cancellation else EventType.IGNORED
    if "dislike" in tags:
        return EventType.DISLIKE
    if "view" in tags:
        return EventType.OTHER
    if "negated" in tags:
        return EventType.IGNORED
    if "block" in tags:
        return EventType.IGNORED if "purchase" in tags else EventType.DISLIKE
    if tags & {"cart", "like"}:
        return EventType.INTENT
    if tags & {"return", "refund"}:
        return EventType.RETURN if refers_to_order or "refund" in tags else EventType.IGNORED
    return EventType.PURCHASE if "purchase" in tags else EventType.OTHER


@lru_cache(maxsize=1024)
def is_known_event(event_name: str) -> bool:
    """Return whether `event_name` has an action and mostly known words, unlike `Apple Pay`."""
    words = split_words(event_name, _TAG_BY_WORD)
    tags = [_TAG_BY_WORD[word] for word in words if word in _TAG_BY_WORD]
    return 2 * len(tags) > len(words) and not _EVENT_TAGS.isdisjoint(tags)


def _apply_modifiers(tags: list[str]) -> set[str]:
    """Return the set of `tags`, with each negation or prefix merged into the tag after it."""
    merged_tags: list[str] = []
    for tag in tags:
        previous_tag = merged_tags[-1] if merged_tags else None
        if (previous_tag, tag) in _DISLIKE_PAIRS:
            merged_tags[-1] = "dislike"
        elif previous_tag == "un" and tag in ("dislike", "block"):
            merged_tags[-1] = "removal"
        elif previous_tag in ("negation", "un") and tag in _NEGATIVE_TAGS:
            merged_tags[-1] = "qualifier"
        elif previous_tag in ("negation", "un") and tag in _ACTION_TAGS:
            merged_tags[-1] = "negated"
        elif tag != "filler":
            merged_tags.append(tag)
    return set(merged_tags)
