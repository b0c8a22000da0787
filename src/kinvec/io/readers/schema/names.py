"""Classification of a column name by the tags of its English and Chinese words.

A name is read as qualifiers followed by a head: `billing_customer_id` is the id of a user, and
`customer_city` is a city. This module does not import Polars.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from kinvec.io.readers.schema.word_splitting import split_words

UNAMBIGUOUS_NAME_SCORE = 0.85  # that of a bare noun, such as `product`

# Earlier words take precedence in a tie. A word after "|" is weak, that is, ambiguous.
_WORDS_BY_TAG = {
    # Entities.
    "user": "user uid customer cust member visitor buyer shopper reviewer listener reader viewer "
    "purchaser consumer patron who 用户 会员 客户 顾客 买家 消费者 读者 "
    "| account client household player student learner guest person people profile "
    "author anonymous anon distinct cookie device loyalty playlist users "
    "账号 账户 访客 学员 学生 玩家 设备",
    "item": "item iid product prod sku stockcode asin goods article movie film track song artist "
    "book isbn video game anime news post business content what "
    "商品 物品 产品 货品 宝贝 货 电影 影片 歌曲 图书 书 片 视频 文章 内容 菜品 "
    "| variant listing barcode upc ean gtin spu material course recipe hotel restaurant venue "
    "place poi album episode job question page app ad items products "
    "条码 条形码 课程 品 物料 页面 新闻",
    "basket": "basket order invoice receipt transaction cart 订单 购物篮 发票 小票 交易 "
    "| txn bill checkout ticket booking 单据 流水 单",
    "visit": "session visit 会话 访问",
    "source": "source src from follower followers followedby subscriber fan citing sender "
    "起点 关注者 粉丝 订阅者",
    "target": "target dst dest destination to followee followees followed follows subscribedto "
    "cited friend recipient receiver 终点 被关注者 被关注人 被关注 好友 | following",
    "node": "node vertex 节点",
    # Forms of an entity.
    "id": "id ids uuid guid key code no number num nr nbr ref reference identifier uri "
    "编号 编码 标识 代码 号码 号 | handle slug",
    "name": "title name 名称 标题 名 名字 昵称 | label",
    "text": "description desc 描述",
    "contact": "email mail 邮箱 | contact phone mobile 手机 电话",
    "url": "url link path 链接 网址",
    # Properties of an event.
    "time": "timestamp datetime time ts date dat tdat dt day step at on when 时间戳 时间 日期",
    "offset": "offset timeframe elapsed sequence seq 偏移 顺序",
    "quantity": "quantity qty units 数量 件数 | weight count cnt plays clicks hours 权重 次数",
    "rating": "rating ratings stars star overall 评分 星级 打分 | score rate 分数",
    "event": "event behavior behaviour action 行为 事件 | interaction activity feedback 操作 动作",
    "type": "type kind 类型",
    "status": "status state 状态",
    "feedback": "click clicked clk like liked recommended watched positive 点击 喜欢 点赞",
    # Qualifiers: event actions, and secondary timestamps and quantities.
    "action": "created create creation purchase purchased ordered placed sale sales sold occurred "
    "view viewed watch play played listen listened read rated review start started last "
    "创建 下单 购买 销售 成交 浏览 播放 观看 评价 评论 发生 | paid payment 支付 付款",
    "secondary": "updated update modified ship shipped shipping delivery delivered fulfilled "
    "cancelled canceled refund refunded return returned end due expiry expires birth dob signup "
    "registration registered joined first release released published stock inventory available "
    "average avg mean 更新 修改 发货 收货 退款 退货 取消 注册 出生 上架 发布 库存 平均",
    # Entities and measures that have no role.
    "other": "category cat brand store shop seller merchant vendor supplier country city region "
    "address zip postcode group department genre channel campaign currency language platform "
    "line row index position rank price amount total cost discount tax age gender image "
    "类目 分类 类别 品牌 店铺 门店 商家 卖家 城市 地址 渠道 价格 单价 金额 行 序号 图片",
    # Stop words. RecBole appends a type, as in `rating:float`.
    "filler": "the of is has my unique token float unix epoch utc gmt local iso ms millis micros "
    "bool flag sec seconds millisecond milliseconds 毫秒 是否 的",
}
_ABBREVIATED_WORDS = "user customer member item product order invoice transaction session quantity"
# Without an id, these are attributes.
_ID_ONLY_WORDS = ("device", "author", "profile", "loyalty", "distinct", "anonymous")
_ID_FORM_SCORE = 1.0
_SCORE_BY_FORM = {"id": _ID_FORM_SCORE, "contact": 0.7, "name": 0.6, "text": 0.55, "url": 0.45}
_WEAK_WORD_FACTOR = 0.7
_QUALIFIER_FACTOR = 0.85
_ENTITY_TAGS = ("user", "item", "basket", "visit", "source", "target", "node")
_HEADER_TAGS = (*_ENTITY_TAGS, "name", "text", "time", "quantity", "rating", "event")
_HEADER_WORDS = ("handle", "slug", "brand", "category", "price", "url", "email", "品牌", "价格")
_IDENTIFIER_WORDS = ("id", "ids", "uid", "code", "key", "no", "zip", "zipcode", "postcode", "phone")
_IDENTIFIER_SUFFIXES = ("编号", "编码", "代码", "邮编", "号")
_DIRECTED_NAME_PATTERN = re.compile("follow|subscribe|^(fan|citing|cited)(id)?$|关注|粉丝|订阅")
_PARENTHESIS_PATTERN = re.compile(r"[(（\[][^)）\]]*[)）\]]")


class Word(NamedTuple):
    """A word of a column name. An unknown word has the tag ""."""

    text: str
    tag: str
    is_weak: bool
    rank: int


def _index_vocabulary() -> dict[str, Word]:
    words: dict[str, Word] = {}
    for tag, entries in _WORDS_BY_TAG.items():
        for is_weak, word_texts in zip((False, True), entries.split("|"), strict=False):
            for text in word_texts.split():
                words.setdefault(text, Word(text, tag, is_weak, len(words)))
    return words


def _index_abbreviations() -> dict[str, Word]:
    """Return weak words for prefixes and consonant skeletons, such as `sess` and `usr`."""
    words = {}
    for text in _ABBREVIATED_WORDS.split():
        consonant_form = text[0] + re.sub("[aeiou]", "", text[1:])
        for spelling in (text, consonant_form):
            for prefix_length in range(3, len(spelling) + 1):
                words[spelling[:prefix_length]] = _VOCABULARY[text]._replace(is_weak=True)
    return words


_VOCABULARY = _index_vocabulary()
_WORDS = _index_abbreviations() | _VOCABULARY
# A shorter word would match inside unrelated words, as `on` does in `season`.
_ANCHOR_WORDS = {text for text in _VOCABULARY if len(text) > 3} | {"id", "sku", "qty", "url", "dt"}


class ColumnName(NamedTuple):
    """The tagged words of a column name, and whether parenthesized text was removed."""

    words: tuple[Word, ...]
    has_parenthetical: bool

    @property
    def tags(self) -> set[str]:
        """The tags of all words."""
        return {word.tag for word in self.words}

    @property
    def head(self) -> Word:
        """The head noun: the last word, which determines the column's semantic type."""
        return self.words[-1] if self.words else Word("", "", False, len(_VOCABULARY))

    @property
    def ranks(self) -> list[int]:
        """A sort key that orders names of equal score independently of the column order."""
        return [word.rank for word in self.words]

    def has_word(self, *texts: str) -> bool:
        """Return whether the name has one of the words `texts`."""
        return any(word.text in texts for word in self.words)

    def has_tag(self, *tags: str) -> bool:
        """Return whether a word has one of `tags`."""
        return any(word.tag in tags for word in self.words)

    def is_weak(self, tag: str) -> bool:
        """Return whether the name has words with `tag`, and all of them are weak."""
        return tag in self.tags and all(word.is_weak for word in self.words if word.tag == tag)

    def has_only(self, *tags: str) -> bool:
        """Return whether the name has words, and each has one of `tags`."""
        return bool(self.words) and self.tags <= set(tags)

    def score_entity(self, tag: str) -> float:
        """Return a confidence score from 0 to 1 that the name identifies the entity `tag`.

        For "item", `product_id` scores above `product`, `variant_id` and `product_name`, in that
        order, and `product_price` and `product_category_id` score 0.
        """
        stem_words, form_score = list(self.words), UNAMBIGUOUS_NAME_SCORE
        if len(stem_words) > 1 and stem_words[0].text == "id":
            stem_words.append(stem_words.pop(0))
        while stem_words and stem_words[-1].tag in _SCORE_BY_FORM:
            if (
                tag == "user"
                and stem_words[-1].tag == "contact"
                and not self.tags & {"user", "other"}
            ):
                stem_words[-1] = stem_words[-1]._replace(
                    tag="user"
                )  # `email` stands for `user_email`
                form_score = _SCORE_BY_FORM["contact"]
            else:
                form_score = _SCORE_BY_FORM[stem_words.pop().tag]
        # An unknown word may precede an id, as in `user_pseudo_id`.
        nouns = [word for word in stem_words if word.tag or form_score != _ID_FORM_SCORE]
        if not nouns or nouns[-1].tag != tag:
            return 0.0
        if nouns[-1].text in _ID_ONLY_WORDS and form_score != _ID_FORM_SCORE:
            return 0.0
        is_weak = all(word.is_weak for word in nouns if word.tag == tag)
        is_qualified = self.has_parenthetical or any(
            word.tag != tag or word.is_weak != is_weak for word in stem_words
        )
        qualifier_count = is_qualified + (stem_words[-1].tag != tag)
        return form_score * _WEAK_WORD_FACTOR**is_weak * _QUALIFIER_FACTOR**qualifier_count


@lru_cache(maxsize=4096)
def parse_column_name(name: str) -> ColumnName:
    """Return the tagged words of `name`. `#` is the word "number"."""
    name = name.replace("#", " number ").replace("姓名", "用户名")
    stripped_name = _PARENTHESIS_PATTERN.sub(" ", name)
    word_texts: list[str] = []
    for text in split_words(stripped_name, _VOCABULARY, _ANCHOR_WORDS):
        if word_texts and word_texts[-1] + text in _VOCABULARY:  # as in `StockCode` and `e-mail`
            text = word_texts.pop() + text
        word_texts.append(text)
    words = (_WORDS.get(text) or Word(text, "", False, len(_VOCABULARY)) for text in word_texts)
    return ColumnName(tuple(word for word in words if word.tag != "filler"), stripped_name != name)


def find_entity_column(tag: str, columns: Collection[str]) -> str | None:
    """Return the element of `columns` with the highest `score_entity(tag)`, or None."""
    parsed_names = {column: parse_column_name(column) for column in columns}
    return min(
        (
            column
            for column in columns
            if parsed_names[column].score_entity(tag) >= UNAMBIGUOUS_NAME_SCORE
        ),
        key=lambda column: (-parsed_names[column].score_entity(tag), parsed_names[column].ranks),
        default=None,
    )


def is_known_column_name(cell: str) -> bool:
    """Return whether `cell` names a role, as `user_id` does. Values such as `user_7` do not."""
    if len(cell) > 60 or re.search(r"\d|[@/]", re.sub(r"(?i)^(node|user)_?[12]$", r"\1", cell)):
        return False
    parsed_name = parse_column_name(cell)
    if len(parsed_name.words) == 1 and parsed_name.has_word(*_HEADER_WORDS):
        return True
    if parsed_name.head.text == "id":
        return len(parsed_name.words) == 1 or parsed_name.has_tag(*_ENTITY_TAGS)
    if parsed_name.has_tag("", "other") or not parsed_name.has_tag(*_HEADER_TAGS):
        return False
    if parsed_name.head.tag in _ENTITY_TAGS:  # `page` and `view_item` are also event names
        return parsed_name.has_only(*_ENTITY_TAGS) and not parsed_name.head.is_weak
    return parsed_name.head.tag in (*_HEADER_TAGS, "id", "type") and not (
        len(parsed_name.words) == 1 and parsed_name.head.text in ("at", "on", "star", "rate")
    )


def is_identifier_name(column: str) -> bool:
    """Return whether the numbers in `column` are identifiers, as in `userId` or `zip`."""
    parsed_name = parse_column_name(column)
    tokens = re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*", column)
    last_token = tokens[-1].lower() if tokens else ""
    if last_token in _IDENTIFIER_WORDS or last_token.endswith(_IDENTIFIER_SUFFIXES):
        return True
    is_unambiguous = parsed_name.has_word("account", "client") or not any(
        word.is_weak for word in parsed_name.words
    )
    return is_unambiguous and any(
        parsed_name.has_only(tag, "id") and parsed_name.score_entity(tag)
        for tag in ("user", "item", "basket")
    )


def is_directed_name(column: str) -> bool:
    """Return whether `column` implies an edge direction, as `follower_id` does."""
    words = parse_column_name(column).words
    return _DIRECTED_NAME_PATTERN.search("".join(word.text for word in words)) is not None


def is_date_name(column: str) -> bool:
    """Return whether the numbers in `column` are dates instead of step numbers."""
    return parse_column_name(column).has_word("date", "datetime", "日期", "时间", "时间戳")


def is_seconds_name(column: str) -> bool:
    """Return whether `column` states seconds as its unit, as `offset_sec` does."""
    return not {"s", "sec", "secs", "seconds", "秒"}.isdisjoint(split_words(column, _VOCABULARY))


def is_milliseconds_name(column: str) -> bool:
    """Return whether `column` states milliseconds as its unit, as `time_ms` does."""
    return re.search(r"(?i)(?<![a-z])ms(?![a-z])|(?-i:[a-z]Ms)|millis|毫秒", column) is not None


def is_indicator_name(column: str) -> bool:
    """Return whether `column` names a binary positive-feedback indicator, such as `is_click`."""
    parsed_name = parse_column_name(column)
    is_target = len(parsed_name.words) == 1 and parsed_name.has_word("label", "target", "y")
    return is_target or (
        "feedback" in parsed_name.tags and parsed_name.has_only("feedback", "user", "item")
    )
