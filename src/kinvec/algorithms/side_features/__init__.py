"""Side features of users and items: encoding, and cold start for every recommender method."""
